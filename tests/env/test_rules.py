import doctest
import hashlib
import itertools
import json
from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare
from slow_snake import COMPASS, WON, SlowSnake, plus, zigzag

import snake_gym.env
from snake_gym import Outcome
from snake_gym.env import SnakeEnv
from snake_gym.solvers import SOLVERS

ID = "Snake-20x20-v0"
OBSERVATIONS = ["board", "planes", "window", "features"]
RECORDED = json.loads((Path(__file__).parents[1] / "data" / "recorded_games.json").read_text())


def follow(env, slow, observation, choose, steps, radius=5):
    """Play both in step, comparing everything. Returns the last outcome."""
    view = getattr(slow, observation)
    for _ in range(steps):
        assert env.action_masks().tolist() == slow.mask()
        action = choose()
        seen, *result, info = env.step(action)
        reward, terminated, truncated, outcome = slow.step(action)
        position = env.get_position()
        if slow.food is None and outcome != WON:
            slow.food = position["food"]
            assert slow.food not in slow.body
        assert position == {"body": slow.body, "food": slow.food}
        assert result == [pytest.approx(reward), terminated, truncated]
        assert info == {"score": slow.score, "outcome": outcome}
        np.testing.assert_array_equal(seen, view(radius) if observation == "window" else view())
        assert seen in env.observation_space
        if terminated or truncated:
            break
    return outcome


rewards = st.floats(-5, 5)
rule_sets = st.fixed_dictionaries(
    {"height": st.integers(4, 9), "width": st.integers(4, 9), "actions": st.sampled_from(["relative", "absolute"])},
    optional={
        "starvation_steps": st.integers(1, 30),
        "starvation_kills": st.booleans(),
        **dict.fromkeys(["food_reward", "death_reward", "step_reward", "win_reward"], rewards),
    },
)


@settings(max_examples=250)
@given(rule_sets, st.sampled_from(OBSERVATIONS), st.integers(0, 2**32), st.integers(1, 10), st.data())
def test_kernels_agree_with_plain_python(rules, observation, seed, radius, data):
    if observation == "window":
        rules["actions"] = "relative"
    env, rng = SnakeEnv(observation=observation, view_radius=radius, **rules), np.random.default_rng(seed)
    path = zigzag(rules["height"], rules["width"])
    length = data.draw(st.none() | st.integers(3, len(path) - 1))
    env.reset(seed=seed, options=length and {"body": path[:length][::-1]})
    slow = SlowSnake(env.get_position(), **rules)

    def mostly_safe():
        return rng.choice(np.flatnonzero(np.array(slow.mask()) | (rng.random() < 0.05)))

    follow(env, slow, observation, mostly_safe, 150, radius)


@pytest.mark.parametrize("observation", OBSERVATIONS)
@pytest.mark.parametrize("size", [(4, 4), (4, 7), (5, 4)])
def test_whole_won_games_agree_with_plain_python(observation, size):
    rules = {"height": size[0], "width": size[1], "win_reward": 7, "step_reward": -0.25}
    env = SnakeEnv(observation=observation, **rules)
    env.reset(seed=1)
    slow = SlowSnake(env.get_position(), **rules)
    assert follow(env, slow, observation, SOLVERS["cycle"](env).act, 2000) == Outcome.WON
    assert slow.score == size[0] * size[1] - 3


def test_head_may_enter_the_cell_that_the_tail_leaves():
    env = SnakeEnv(height=4, width=4)
    env.reset(options={"body": [(0, 1), (0, 0), (1, 0), (1, 1)], "food": (3, 3)})
    assert [env.step(2)[2] for _ in range(8)] == [False] * 8


def test_a_crash_on_the_starving_step_is_a_death_and_no_timeout():
    env = SnakeEnv(height=4, width=4, starvation_steps=1)
    env.reset(options={"body": [(0, 2), (0, 1), (0, 0)], "food": (3, 3)})
    assert env.step(0)[1:] == (-1.0, True, False, {"score": 0, "outcome": Outcome.WALL})


def test_largest_board_is_won_without_overflow():
    env, path = SnakeEnv(height=128, width=128), zigzag(128, 128)
    env.reset(options={"body": path[:-1][::-1]})
    board, *_, info = env.step(1)
    assert info["outcome"] == Outcome.WON
    assert board[3:].sum() == 128 * 128
    assert not board[2].any()


def test_starts_are_uniform_over_the_allowed_placements():
    env = gym.make_vec(ID, 20_000, height=4, width=6, observation="features")
    env.reset(seed=0)
    state = env.get_state()
    counts = Counter(zip(*(state[key].tolist() for key in ("head_row", "head_column", "heading")), strict=True))
    cells = set(itertools.product(range(4), range(6)))
    allowed = {
        (*head, heading)
        for head in cells
        for heading, (down, right) in enumerate(COMPASS)
        if {plus(head, (down, right)), plus(head, (-2 * down, -2 * right))} <= cells
    }
    assert set(counts) == allowed
    assert chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize("length", [3, 30, 38])
def test_food_is_uniform_over_the_free_cells(length):
    path = zigzag(6, 7)
    env = gym.make_vec(ID, 20_000, height=6, width=7, actions="absolute")
    env.reset(seed=0, options={"body": path[:length][::-1], "food": path[length]})
    action = COMPASS.index(tuple(np.subtract(path[length], path[length - 1])))
    counts = env.step(np.full(20_000, action))[0][:, 2].sum(axis=0, dtype=int)
    free = [counts[cell] for cell in path[length + 1 :]]
    assert sum(free) == 20_000
    assert chisquare(free).pvalue > 0.001


def replay(env_id, seed, observation, actions):
    env = gym.make(env_id, observation=observation)
    digest, foods = hashlib.sha256(env.reset(seed=seed)[0].tobytes()), []
    start = env.unwrapped.get_position()
    for action in actions:
        seen, reward, *_, info = env.step(int(action))
        digest.update(seen.tobytes())
        if reward > 0:
            foods.append(env.unwrapped.get_position()["food"])
    return json.loads(json.dumps({"start": start, "foods": foods, "info": info, "sha256": digest.hexdigest()}))


@pytest.mark.parametrize("game", RECORDED, ids=lambda game: f"{game['env_id']}-{game['observation']}")
def test_v0_still_plays_its_recorded_games(game):
    assert replay(game["env_id"], game["seed"], game["observation"], game["actions"]) == game["result"]


def test_docstring_example():
    result = doctest.testmod(snake_gym.env)
    assert result.attempted and not result.failed
