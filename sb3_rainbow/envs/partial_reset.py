"""Resetting some games of a Gymnasium ``VectorEnv`` and leaving the rest alone."""

import copy
from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, iterate
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward

from sb3_rainbow.envs.layers import StandIn, relinked, shallow_copy

Reset = tuple[Any, dict[str, Any]]
_PROBE_STEPS = 20


def honours_reset_mask(env: VectorEnv) -> bool:
    """Whether :func:`reset_games` works. An unknown env is tried out, since some ignore the mask in silence."""
    base = env.unwrapped
    known = isinstance(base, SyncVectorEnv | AsyncVectorEnv | CartPoleVectorEnv)
    if known or base.num_envs == 1 or base.metadata.get("partial_reset"):
        return True

    # Batched here, since EnvPool's own spaces are those of one game.
    space = batch_space(base.single_observation_space, base.num_envs)
    actions = batch_space(base.single_action_space, base.num_envs)

    def others(observations: Any) -> list[Any]:
        return copy.deepcopy(list(iterate(space, observations))[1:])

    actions.seed(0)
    first = others(base.reset()[0])
    for _ in range(_PROBE_STEPS):
        moved = others(base.step(actions.sample())[0])
        if not data_equivalence(first, moved, exact=True):
            try:
                after, _ = base.reset(options={"reset_mask": np.arange(base.num_envs) == 0})
            except AssertionError, NotImplementedError, TypeError, ValueError:
                return False
            return data_equivalence(moved, others(after), exact=True)
    return False


def reset_games(env: VectorEnv, mask: np.ndarray) -> Reset:
    """Reset the masked games through every wrapper, making up for the layers that get a mask wrong."""
    return env.reset() if mask.all() else _reset_some(env, mask)


def _reset_some(layer: Any, mask: np.ndarray) -> Reset:
    if isinstance(layer, CartPoleVectorEnv):
        return _reset_cartpole(layer, mask)
    if isinstance(layer, NormalizeObservation):
        # Its own reset refuses a mask, so as not to count the running games' observations twice.
        observations, info = _reset_some(layer.env, mask)
        frozen = shallow_copy(layer)
        frozen.update_running_mean = False
        return frozen.observations(observations), info
    if not isinstance(layer, VectorWrapper):
        return layer.reset(options={"reset_mask": mask})

    # Each layer gets options of its own, since some take the mask out of the dict, and others read it afterwards.
    below = StandIn(layer.env, reset=lambda **_: _reset_some(layer.env, mask))
    running_returns = layer.accumulated_reward[~mask] if isinstance(layer, NormalizeReward) else None
    with relinked(layer, "env", below) as wrapper:
        result = wrapper.reset(options={"reset_mask": mask})
    if isinstance(layer, NormalizeReward):  # Its reset forgets every game's.
        layer.accumulated_reward[~mask] = running_returns
    return result


def _reset_cartpole(env: Any, mask: np.ndarray) -> Reset:
    # Its own reset ignores the mask.
    env.state[:, mask] = env.np_random.uniform(env.low, env.high, size=(4, mask.sum()))
    env.steps[mask] = 0
    env.prev_done[mask] = False
    return env.state.T.astype(np.float32), {}
