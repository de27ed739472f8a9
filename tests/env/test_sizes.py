import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from snake_gym import Outcome
from snake_gym.curricula import MixedSizes
from snake_gym.solvers import SOLVERS

ID = "Snake-10x10-v0"
SIZES = [(4, 4), (6, 4), (4, 10), (10, 6), (10, 10)]


def on_the_whole_board(observation, name):
    """A small env's observation, as a 10x10 env documents it."""
    if name in ("window", "features"):
        return observation
    beyond = [0, 0, 0, 1, 1, 1, 1] if name == "board" else [1, 1, 0, *observation[3:, 0, 0]]
    whole = np.tile(np.array(beyond, np.uint8)[:, None, None], (1, 10, 10))
    whole[:, : observation.shape[1], : observation.shape[2]] = observation
    return whole


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("name", ["board", "planes", "window", "features"])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_each_game_is_that_of_an_env_of_its_size(mode, name, copy):
    rules = {"observation": name, "autoreset_mode": mode, "win_reward": 5, "starvation_kills": True}
    mixed = MixedSizes(gym.make_vec(ID, len(SIZES), copy=copy, **rules), SIZES)
    alone = [gym.make_vec(ID, 1, height=height, width=width, **rules) for height, width in SIZES]
    mixed.reset(seed=0)
    for game, env in enumerate(alone):
        env.reset(seed=game)
    rng, outcomes = np.random.default_rng(0), set()
    for step in range(450):
        well = [SOLVERS["cell_tree"](env).act()[0] for env in alone]
        actions = well if step < 150 else rng.integers(3, size=len(SIZES)) * (step < 300)  # The last circle.
        got, masks = mixed.step(actions), mixed.unwrapped.action_masks()
        for game, env in enumerate(alone):
            observations, *rest, info = env.step([actions[game]])
            assert (got[0][game] == on_the_whole_board(observations[0], name)).all()
            assert [part[game] for part in got[1:4]] == [part[0] for part in rest]
            assert (masks[game] == env.action_masks()[0]).all()
            outcomes.add(info.get("final_info", info)["outcome"][0])
    assert outcomes == set(Outcome)


def test_a_new_size_waits_for_the_next_start_and_survives_a_snapshot():
    env, twin = gym.make_vec(ID, 2), gym.make_vec(ID, 2)
    env.reset(seed=0)
    env.set_sizes([4, (5, 7)])
    env.reset(options={"reset_mask": np.array([True, False])})
    twin.set_state(env.get_state())
    assert twin.get_sizes().tolist() == [[4, 4], [10, 10]]
    twin.reset()
    assert twin.get_sizes().tolist() == [[4, 4], [5, 7]]


def test_a_snapshot_without_sizes_is_of_whole_boards():
    env, twin = gym.make_vec(ID, 2), MixedSizes(gym.make_vec(ID, 2), [4]).unwrapped
    env.reset(seed=0)
    twin.set_state({key: part for key, part in env.get_state().items() if not key.endswith(("height", "width"))})
    np.testing.assert_equal(twin.step([1, 1]), env.step([1, 1]))


def test_a_small_game_is_drawn_in_the_corner_of_a_whole_frame():
    env = MixedSizes(gym.make_vec(ID, 2, render_mode="rgb_array"), [4, 10])
    small = gym.make_vec(ID, 1, height=4, width=4, render_mode="rgb_array")
    env.reset(seed=0), small.reset(seed=0)
    (frame, whole), (expected,) = env.render(), small.render()
    assert frame.shape == whole.shape and (frame[len(expected) :] == frame[0, 0]).all()
    np.testing.assert_array_equal(frame[: len(expected), : len(expected)], expected)


def test_what_does_not_fit_a_small_board_is_refused():
    env = MixedSizes(gym.make_vec(ID, 2), [10, 4]).unwrapped
    env.reset(seed=0)
    with pytest.raises(ValueError, match="off the 4x4 board"):
        env.reset(options={"body": [(0, 4), (0, 3), (0, 2)]})
    with pytest.raises(ValueError, match="smaller ones"):
        SOLVERS["greedy"](env).act()
    with pytest.raises(ValueError, match="does not fit"):
        env.set_state(env.get_state() | {"next_width": np.array([10, 11])})
    with pytest.raises(ValueError, match="3 sizes for 2 games"):
        env.set_sizes([4, 4, 4])


@pytest.mark.parametrize("sizes", [[], 6, "66", [3], [11], [(6, 11)], [(6, 6, 6)], [6.0]])
def test_bad_sizes(sizes):
    with pytest.raises(ValueError, match="is not allowed"):
        MixedSizes(gym.make_vec(ID, 2), sizes)
