import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given
from hypothesis import strategies as st

from snake_gym.env import SnakeEnv

ID = "Snake-6x6-v0"
BODY = [(0, 2), (0, 1), (0, 0)]


@pytest.fixture
def env():
    """An env that must be just as it was when the test ends."""
    env = gym.make_vec(ID, 3)
    env.reset(seed=0, options={"body": BODY, "food": (5, 5)})
    before = env.get_state()
    yield env
    assert data_equivalence(env.get_state(), before, exact=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"height": 3}, "height=3.*4 to 128"),
        ({"width": 129}, "width=129.*4 to 128"),
        ({"width": 6.5}, "width=6.5"),
        ({"observation": "pixels"}, "'pixels'.*'board'"),
        ({"actions": "compass"}, "'compass'.*'relative'"),
        ({"observation": "window", "actions": "absolute"}, "hides the heading"),
        ({"starvation_steps": 0}, "starvation_steps=0"),
        ({"starvation_kills": "no"}, "starvation_kills='no'"),
        ({"food_reward": float("nan")}, "food_reward=nan"),
        ({"view_radius": 0}, "view_radius=0"),
        ({"max_episode_steps": 0}, "max_episode_steps=0"),
        ({"autoreset_mode": "later"}, "'later'.*'SameStep'"),
        ({"render_mode": "oil"}, "'oil'.*'ansi'"),
        ({"render_games": [2]}, "render_games=2"),
        ({"num_envs": 0}, "num_envs=0"),
        ({"num_envs": 10**6, "height": 128, "width": 128}, "limit of 4 GiB.*num_envs=37449"),
        ({"heigth": 8}, "'heigth'.*height"),
    ],
)
def test_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gym.make_vec(ID, **{"num_envs": 2} | arguments)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([1, 1, 3], r"Action 3 \(game 2\).*0 to 2"),
        ([1, -1, 1], "Action -1"),
        (np.array([1, 1, 2**64 - 1], np.uint64), "Action 18446744073709551615"),
        ([1, 1, 257], "Action 257"),
        ([1, 1], r"shape \(2,\).*\(3,\)"),
        ([[1], [1], [1]], r"shape \(3, 1\)"),
        (1, r"shape \(\)"),
        ([1, 1.5, 1], "integers.*1.5"),
        (["left"] * 3, "integers"),
    ],
)
def test_actions(env, actions, message):
    with pytest.raises(ValueError, match=message):
        env.step(actions)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": {"body": [(0, 0), (0, 1), (0, 3)]}}, r"gap between \(0, 1\) and \(0, 3\)"),
        ({"options": {"body": [(0, 0), (1, 1), (1, 2)]}}, "gap"),
        ({"options": {"body": [(0, 0), (0, 1), (0, 0)]}}, r"overlaps itself at \(0, 0\)"),
        ({"options": {"body": BODY, "food": (0, 1)}}, "lies on the body"),
        ({"options": {"body": BODY, "food": (6, 0)}}, r"\(6, 0\) is off the 6x6 board"),
        ({"options": {"body": [(0, 1), (0, 0), (0, -1)]}}, "off the 6x6 board"),
        ({"options": {"body": BODY[:2]}}, "2 cells"),
        ({"options": {"body": [(0, 0.5), (0, 1), (0, 2)]}}, "whole numbers"),
        ({"options": {"body": [(0, 0), (0,), (0, 2)]}}, "pairs"),
        ({"options": {"snake": BODY}}, "'body'.*'snake'"),
        ({"options": {"positions": [{"body": BODY}, None, {"body": BODY[:1]}]}}, "Game 2"),
        ({"options": {"positions": [None]}}, "list of 3"),
        ({"options": {"reset_mask": np.array([0, 1, 0])}}, "bool array"),
        ({"seed": [1, 2]}, "2 seeds for 3 games"),
        ({"seed": [1, 2, -3]}, "seed=-3"),
        ({"seed": 1.5}, "seed=1.5"),
    ],
)
def test_resets(env, arguments, message):
    with pytest.raises(ValueError, match=message):
        env.reset(**{"seed": 9} | arguments)


@pytest.mark.parametrize(
    ("key", "where", "value", "message"),
    [
        ("links", (1, 0, 1), 0, "length"),
        ("links", (1, 0, 1), 3, "gap"),
        ("links", (1, 0, 1), 4, "does not lead"),
        ("links", (1, 0, 1), 9, "gap"),
        ("tail_row", 1, 500, "gap"),
        ("head_column", 1, 1, "does not lead"),
        ("heading", 1, 0, "heading"),
        ("food_row", 1, -1, "food is off"),
        ("outcome", 1, 3, "outcome"),
        ("hunger", 1, -4, "counters"),
    ],
)
def test_impossible_snapshots(env, key, where, value, message):
    state = env.get_state()
    state[key][where] = value
    with pytest.raises(ValueError, match=f"Game 1 .*{message}"):
        env.set_state(state)


def test_snapshots_of_other_things(env):
    other = gym.make_vec(ID, 3, height=4, width=9)
    other.reset()
    with pytest.raises(ValueError, match=r"\(3, 4, 9\).*\(3, 6, 6\)"):
        env.set_state(other.get_state())
    with pytest.raises(ValueError, match="get_state"):
        env.set_state({"links": 1})
    with pytest.raises(ValueError, match="lies on the body"):
        env.set_state(env.get_state() | {"food_row": np.zeros(3, int), "food_column": np.zeros(3, int)})


@given(st.integers(0, 10_000), st.booleans())
def test_every_reachable_state_is_a_valid_snapshot(seed, kills):
    env, twin = (gym.make_vec(ID, 32, height=4, width=4, starvation_steps=6, starvation_kills=kills) for _ in "ab")
    env.reset(seed=seed)
    for actions in np.random.default_rng(seed).integers(3, size=(10, 32)):
        twin.set_state(env.get_state())
        assert data_equivalence(env.step(actions), twin.step(actions), exact=True)


def test_order_of_calls():
    vector, single = gym.make_vec(ID, 2, autoreset_mode="Disabled"), SnakeEnv()
    partial = {"reset_mask": np.array([True, False])}
    for call in (lambda: vector.step([1, 1]), lambda: single.step(1), vector.action_masks, single.get_state):
        with pytest.raises(ResetNeeded, match="reset"):
            call()
    with pytest.raises(ResetNeeded, match="every game"):
        vector.reset(options=partial)
    for env, into_wall in ((vector, [0, 1]), (single, 0)):
        env.reset(options={"body": BODY})
        env.step(into_wall)
        with pytest.raises(ResetNeeded, match="over"):
            env.step(into_wall)


@pytest.mark.parametrize("action", [3, -1, 1.0, [1, 1], None])
def test_single_env_actions(action):
    env = SnakeEnv()
    env.reset(seed=0)
    with pytest.raises(ValueError, match=r"[Aa]ction"):
        env.step(action)
