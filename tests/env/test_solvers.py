import gymnasium as gym
import numpy as np
import pytest

from snake_gym import Outcome
from snake_gym.lanes import LaneShaping
from snake_gym.solvers import SOLVERS

ID = "Snake-6x6-v0"


def first_games(name, n, **kwargs):
    env = gym.make_vec(ID, n, observation="features", **kwargs)
    env.reset(seed=0)
    solver, outcomes, scores, steps = SOLVERS[name](env, seed=0), *np.zeros((3, n), int)
    while (playing := outcomes == Outcome.PLAYING).any():
        info = env.step(solver.act())[4]
        outcomes[playing], scores[playing] = info["outcome"][playing], info["score"][playing]
        steps += playing
    return outcomes, scores, steps


@pytest.mark.parametrize("actions", ["relative", "absolute"])
@pytest.mark.parametrize(
    ("name", "height", "width"),
    [("cycle", 4, 4), ("cycle", 5, 4), ("cycle", 4, 7), ("cell_tree", 4, 4), ("cell_tree", 4, 6), ("cell_tree", 8, 6)],
)
def test_wins_from_every_kind_of_start(name, height, width, actions):
    outcomes, _, _ = first_games(name, 20_000 if height == width else 500, height=height, width=width, actions=actions)
    assert (outcomes == Outcome.WON).all()


def test_cycle_takes_half_the_free_cells_per_food_and_cell_tree_far_fewer():
    expected = sum((free + 1) / 2 for free in range(1, 12 * 12 - 2))
    assert first_games("cycle", 64, height=12, width=12)[2].mean() == pytest.approx(expected, rel=0.03)
    assert first_games("cell_tree", 32, height=12, width=12)[2].mean() < 0.5 * expected


def test_greedy_beats_random_and_neither_starves():
    (random_ends, random_scores, _), (greedy_ends, greedy_scores, _) = (
        first_games(name, 500, height=9, width=9) for name in ("random", "greedy")
    )
    assert random_scores.mean() < 1 < 15 < greedy_scores.mean()
    assert Outcome.STARVED not in {*random_ends, *greedy_ends}


def test_greedy_takes_a_shortest_path_in_a_wrapped_single_env():
    env = gym.make(ID)
    env.reset(options={"body": [(0, 2), (0, 1), (0, 0)], "food": (4, 0)})
    solver = SOLVERS["greedy"](env)
    assert [env.step(solver.act())[1] for _ in range(6)] == [0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize(("name", "size"), [("cycle", (5, 7)), ("cell_tree", (5, 6)), ("cell_tree", (6, 5))])
def test_says_so_on_boards_that_it_cannot_cover(name, size):
    with pytest.raises(ValueError, match=f"cover a {size[0]}x{size[1]} board.*odd"):
        SOLVERS[name](gym.make(ID, height=size[0], width=size[1]))


def test_refuses_other_envs():
    with pytest.raises(TypeError, match="not a Snake env"):
        SOLVERS["greedy"](gym.make("CartPole-v1"))


def test_lane_shaping_charges_only_strays_and_crashes():
    env, plain = (gym.make_vec("Snake-20x20-v0", 64, actions="absolute") for _ in range(2))
    env = LaneShaping(env, 0.25, crash_penalty=2, phase_in_steps=640)
    env.reset(seed=0), plain.reset(seed=0)
    for step, actions in enumerate(np.random.default_rng(0).integers(4, size=(30, 64))):
        state = plain.get_state()
        moves = np.where(actions == (state["heading"] + 2) % 4, state["heading"], actions)
        column_runs = np.where(state["head_column"] % 2, 0, 2)
        row_runs = np.where(state["head_row"] % 2, 1, 3)
        strays = (moves != column_runs) & (moves != row_runs) & ~state["over"]
        (boards, shaped, *_), (plain_boards, rewards, crashed, *_) = env.step(actions), plain.step(actions)
        np.testing.assert_allclose(shaped, rewards - min(1, step / 10) * (0.25 * strays + 2 * crashed))
        np.testing.assert_array_equal(boards, plain_boards)


def test_a_solver_names_the_env_that_it_plays():
    env = gym.make_vec("Snake-6x6-v0", 2)
    assert SOLVERS["greedy"](env).env is env
