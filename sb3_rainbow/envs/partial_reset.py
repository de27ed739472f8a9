"""Resetting some games of a Gymnasium ``VectorEnv`` and leaving the rest alone."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space, iterate
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward, RecordEpisodeStatistics

from sb3_rainbow.envs.layers import vector_layers

_PROBE_STEPS = 20


def honours_reset_mask(env: VectorEnv) -> bool:
    """Whether :func:`reset_games` works. An unknown env is tried out, since some ignore the mask in silence."""
    base = env.unwrapped
    known = isinstance(base, SyncVectorEnv | AsyncVectorEnv | CartPoleVectorEnv)
    if known or base.num_envs == 1 or base.metadata.get("partial_reset"):
        return True

    # Batched here, since EnvPool's own spaces are those of one game.
    space, actions = (
        batch_space(each, base.num_envs) for each in (base.single_observation_space, base.single_action_space)
    )

    def others(observations: Any) -> list[Any]:
        return copy.deepcopy(list(iterate(space, observations))[1:])

    actions.seed(0)
    first = others(base.reset()[0])
    for _ in range(_PROBE_STEPS):
        moved = others(base.step(actions.sample())[0])
        if not data_equivalence(first, moved, exact=True):
            try:
                after, _ = base.reset(options={"reset_mask": np.arange(base.num_envs) == 0})
            except (AssertionError, NotImplementedError, TypeError, ValueError):
                return False
            return data_equivalence(moved, others(after), exact=True)
    return False


def _reset_cartpole(env: CartPoleVectorEnv, mask: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    # Its own reset ignores the mask.
    state: Any = env.state
    state[:, mask] = env.np_random.uniform(env.low, env.high, size=(4, mask.sum()))
    env.steps[mask], env.prev_done[mask] = 0, False
    return state.T.astype(np.float32), {}


def _reset_observation_normaliser(env: NormalizeObservation, mask: np.ndarray) -> tuple[Any, dict[str, Any]]:
    # Its own reset refuses a mask, so as not to count the running games' observations twice.
    observations, info = env.env.reset(options={"reset_mask": mask})
    updating, env.update_running_mean = env.update_running_mean, False
    try:
        return env.observations(observations), info
    finally:
        env.update_running_mean = updating


def _reset_reward_normaliser(env: NormalizeReward, mask: np.ndarray) -> tuple[Any, dict[str, Any]]:
    # Its own reset forgets the running games' returns.
    env.accumulated_reward[mask], env._prev_dones[mask] = 0, 0
    return env.env.reset(options={"reset_mask": mask})


def _reset_with_own_options(layer: Any, mask: np.ndarray) -> tuple[Any, dict[str, Any]]:
    # Sync and async envs pop the mask from the dict, after which RecordEpisodeStatistics restarts every game's count.
    return type(layer).reset(layer, options={"reset_mask": mask})


_MASKED_RESETS: dict[type, Callable[[Any, np.ndarray], tuple[Any, dict[str, Any]]]] = {
    CartPoleVectorEnv: _reset_cartpole,
    NormalizeObservation: _reset_observation_normaliser,
    NormalizeReward: _reset_reward_normaliser,
    **dict.fromkeys((SyncVectorEnv, AsyncVectorEnv, RecordEpisodeStatistics), _reset_with_own_options),
}


def _ignoring_arguments(call: Callable[[], Any], *_: Any, **__: Any) -> Any:
    return call()


def reset_games(env: VectorEnv, mask: np.ndarray) -> tuple[Any, dict[str, Any]]:
    """Reset the masked games through every wrapper, standing in for the layers that get a mask wrong."""
    if mask.all():
        return env.reset()
    with ExitStack() as replacements:
        for layer in vector_layers(env):
            for kind, masked_reset in _MASKED_RESETS.items():
                if issubclass(type(layer), kind):
                    layer.reset = partial(_ignoring_arguments, partial(masked_reset, layer, mask))
                    replacements.callback(delattr, layer, "reset")
        return env.reset(options={"reset_mask": mask})
