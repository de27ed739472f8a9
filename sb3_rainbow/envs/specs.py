"""Showing that an env is still the one that its id and arguments make."""

import dataclasses
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv

from sb3_rainbow.common import generators
from sb3_rainbow.envs import pickling
from sb3_rainbow.envs.copying import runs_an_engine, task_wrappers

_NO_PART_OF_THE_GAME = ("spec", "render_mode", "surf")
_BATCHING = ("num_envs", "vectorization_mode")


def time_limit_of(layers: Sequence[Any]) -> int | None:
    """A single env's ``max_episode_steps``, with -1 for no limit. None if any other wrapper shapes its task."""
    wrappers = task_wrappers(layers)
    if not wrappers:
        return -1
    if [type(wrapper) for wrapper in wrappers] != [gym.wrappers.TimeLimit] or wrappers[0].spec is None:
        return None
    limit = wrappers[0].spec.max_episode_steps
    # A spec is cached, so it misses a limit that was changed later.
    expected = vars(gym.wrappers.TimeLimit(layers[-1], limit))
    is_current = all(vars(wrappers[0])[name] == value for name, value in expected.items() if isinstance(value, int))
    return limit if is_current else None


def keywords_of(spec: EnvSpec) -> dict[str, Any]:
    """Those that say what is played, and not how it is batched or shown."""
    return {name: value for name, value in spec.kwargs.items() if name not in (*_BATCHING, "render_mode")}


def is_as_made(env: Any) -> bool:
    """Whether this bare env has the attributes of a new one from its spec, after the same start. It resets ``env``."""
    if not isinstance(env.spec, EnvSpec):
        return False
    spec = dataclasses.replace(env.spec, kwargs=keywords_of(env.spec))
    try:
        new = gym.make_vec(spec, env.num_envs) if isinstance(env, VectorEnv) else gym.make(spec).unwrapped
        with closing(new):
            return data_equivalence(_attributes_in_play(env), _attributes_in_play(new), exact=True)
    except Exception:  # The arguments may no longer make an env, and attributes may refuse to be compared.
        return False


def _attributes_in_play(env: Any) -> dict[str, Any]:
    with generators.restored(0):
        env.reset(seed=0)
        env.action_space.seed(0)
        env.step(env.action_space.sample())
    attributes = pickling.picklable_attributes(env) if runs_an_engine(env) else vars(env)
    return {
        name: value
        for name, value in attributes.items()
        if name not in _NO_PART_OF_THE_GAME and not isinstance(value, np.random.Generator)
    }
