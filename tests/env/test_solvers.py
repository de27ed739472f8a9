import itertools

import gymnasium as gym
import numpy as np
import pytest
from slow_snake import COMPASS, SlowSnake, plus

from snake_gym import Outcome
from snake_gym.lanes import LaneShaping, moved_in_lane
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


def untidy_move(position, side):
    """The cell that the pocket penalty is for, worked out from blocks and the order of the body."""
    body, (row, column) = position["body"], position["body"][0]
    blocks = [(r // 2, c // 2) for r, c in body]
    free = {(r, c) for r in range(side // 2) for c in range(side // 2)} - set(blocks)
    exits = [(row + (-1 if column % 2 else 1), column), (row, column + (1 if row % 2 else -1))]
    around, away = sorted(exits, key=lambda cell: (cell[0] // 2, cell[1] // 2) != blocks[0])
    here, there = blocks[0], (away[0] // 2, away[1] // 2)
    if there in blocks:
        return None if (here, there) in itertools.pairwise(blocks) else away
    across = np.array([there[1] - here[1], there[0] - here[0]])
    bypassed = any({tuple(here + step), tuple(there + step)} <= free for step in (across, -across))
    return around if there in free and not bypassed else None


def test_the_pocket_penalty_is_for_closing_a_ring_or_passing_a_hemmed_in_block():
    env = LaneShaping(gym.make_vec("Snake-10x10-v0", 4, actions="absolute", food_reward=0), 0, pocket_penalty=0.5)
    env.reset(seed=0, options={"body": [(2, 0), (1, 0), (0, 0)]})
    rng, charged = np.random.default_rng(0), []
    for _ in range(600):
        positions, actions, expected = [env.unwrapped.get_position(game) for game in range(4)], [], []
        for position in positions:
            row, column = position["body"][0]
            lanes = [0 if column % 2 else 2, 1 if row % 2 else 3]
            cells = {way: plus((row, column), COMPASS[way]) for way in lanes}
            actions.append(rng.choice([way for way in lanes if not SlowSnake(position, 10, 10).crash(cells[way])]))
            expected.append(-0.5 * (cells[actions[-1]] == untidy_move(position, 10)))
        assert env.step(actions)[1].tolist() == expected
        charged += expected
    assert 0.02 < np.mean(np.array(charged) < 0) < 0.3


def test_a_solver_names_the_env_that_it_plays():
    env = gym.make_vec("Snake-6x6-v0", 2)
    assert SOLVERS["greedy"](env).env is env


def test_moves_in_lane_are_those_that_shaping_does_not_charge():
    env, rng = LaneShaping(gym.make_vec("Snake-10x10-v0", 200, food_reward=0), 1.0), np.random.default_rng(0)
    env.reset(seed=0)
    _, rewards, crashed, _, _ = env.step(rng.integers(3, size=200))
    in_lane = moved_in_lane(env.unwrapped.batch.games)[~crashed]
    assert 0.3 < in_lane.mean() < 0.7 and (in_lane == (rewards[~crashed] == 0)).all()
