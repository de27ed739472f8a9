import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import TransformObservation
from gymnasium.wrappers.vector import VectorizeTransformObservation

from snake_gym import Outcome
from snake_gym.solvers import SOLVERS

ID = "Snake-6x6-v0"
POSITION = {"body": [(1, 1), (1, 2), (2, 2), (2, 1)], "food": (0, 0)}


def pair(n, **kwargs):
    return gym.make_vec(ID, n, **kwargs), gym.make_vec(ID, n, copy=False, **kwargs)


def on_both(envs, method, *args, **kwargs):
    expected, got = (getattr(env, method)(*args, **kwargs) for env in envs)
    np.testing.assert_array_equal(got[0], expected[0], strict=True)
    return expected, got


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("observation", ["board", "planes", "window", "features"])
@pytest.mark.parametrize("limit", [None, 1, 2])
def test_it_shows_what_fresh_arrays_do(mode, observation, limit):
    envs = pair(12, height=4, observation=observation, autoreset_mode=mode, max_episode_steps=limit)
    array = on_both(envs, "reset", seed=0)[1][0]
    rng, solver, outcomes, finals = np.random.default_rng(0), SOLVERS["cell_tree"](envs[0]), set(), []
    for step in range(40 if limit else 400):
        # The first games are played well, so that some fill the board.
        actions = np.where(rng.random(12) < np.linspace(-0.5, 0.5, 12), rng.integers(3, size=12), solver.act())
        expected, (observations, _, terminated, truncated, info) = on_both(envs, "step", actions)
        assert observations is array
        outcomes |= set(info.get("final_info", info)["outcome"])
        finals += zip(expected[4].get("final_obs", ()), info.get("final_obs", ()), strict=True)
        if mode is AutoresetMode.DISABLED:
            on_both(envs, "reset", options={"reset_mask": terminated | truncated})
        if step % 7 == 0:
            on_both(envs, "reset", options={"reset_mask": np.arange(12) == 11, **POSITION})
            on_both(envs, "reset", options={"reset_mask": np.arange(12) >= 10})
    np.testing.assert_equal([pair[0] for pair in finals], [pair[1] for pair in finals])
    assert limit or outcomes >= {Outcome.WON, Outcome.WALL, Outcome.BODY}


def test_a_snapshot_from_the_same_step_of_other_games_is_drawn():
    envs, straight = pair(5), np.ones(5, int)
    envs[0].reset(seed=1), envs[1].reset(seed=20)
    envs[1].set_state(envs[0].get_state())
    on_both(envs, "step", straight)


def test_steps_that_nobody_observed_are_caught_up():
    envs = pair(50)
    on_both(envs, "reset", seed=0)
    for actions in np.random.default_rng(0).integers(3, size=(20, 4, 50)):
        for env in envs:
            for unseen in actions[1:]:
                env.batch.step(unseen)
        on_both(envs, "step", actions[0])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_clone_has_its_own_array(clone):
    envs = pair(5)
    array = on_both(envs, "reset", seed=0)[1][0]
    kept, envs = array.copy(), (envs[0], clone(envs[1]))
    first, second = (on_both(envs, "step", np.zeros(5, int))[1][0] for _ in range(2))
    assert first is second and not envs[1].fresh_observations and envs[0].fresh_observations
    np.testing.assert_array_equal(array, kept)


def test_writes_are_refused():
    env = gym.make_vec(ID, 3, copy=False)
    with pytest.raises(ValueError, match="read-only"):
        env.reset(seed=0)[0][0] = 1
    with pytest.raises(ValueError, match="read-only"):
        VectorizeTransformObservation(env, TransformObservation, func=np.flip, observation_space=None).reset()


def test_copy_is_a_switch():
    with pytest.raises(ValueError, match="copy='no'"):
        gym.make_vec(ID, 3, copy="no")
