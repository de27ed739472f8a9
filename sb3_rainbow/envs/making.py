"""Making envs from an id, and turning an env of any kind into an SB3 ``VecEnv``."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_rainbow.common.spaces import channels_of, require_supported
from sb3_rainbow.envs.adapter import GymnasiumVecEnv

Wrap = Callable[[Any], Any]


def make_single_env(env_id: str | EnvSpec, wrappers: Sequence[Wrap] = (), /, **kwargs: Any) -> gym.Env:
    """``gym.make`` and the wrappers. Observations that SB3 cannot read (tuples, nested dicts) are flattened."""
    env = gym.make(env_id, **kwargs)
    for wrap in wrappers:
        env = wrap(env)
    space = env.observation_space
    parts = space.spaces.values() if isinstance(space, spaces.Dict) else [space]
    if any(isinstance(part, spaces.Tuple | spaces.Dict) for part in parts):
        return gym.wrappers.FlattenObservation(env)
    return env


def names_its_outcomes(env: Any) -> bool:
    """Whether the env reports ``info["score"]`` and an ``info["outcome"]`` that its metadata names."""
    return "outcomes" in env.metadata


def has_exact_vector_env(env: gym.Env) -> bool:
    """Whether game ``i`` of its native vector env is this env on seed ``s + i``, which most do not promise."""
    spec = env.unwrapped.spec
    return names_its_outcomes(env) and spec is not None and spec.vector_entry_point is not None


def make_vector_env(
    env_id: str | EnvSpec,
    num_envs: int,
    wrappers: Sequence[Wrap] = (),
    mode: AutoresetMode = AutoresetMode.SAME_STEP,
    /,
    **kwargs: Any,
) -> VectorEnv:
    """A vector env whose game ``i`` follows seed ``s + i``."""
    if not wrappers:
        with make_single_env(env_id, **kwargs) as probe:
            if has_exact_vector_env(probe):
                return gym.make_vec(env_id, num_envs, autoreset_mode=mode, **kwargs)
    return gym.vector.SyncVectorEnv(
        [lambda: make_single_env(env_id, wrappers, **kwargs)] * num_envs, autoreset_mode=mode
    )


def as_vec_env(env: Any, monitor: bool = False) -> VecEnv:
    """:param monitor: give a single env a Monitor, if it has none"""
    if isinstance(env, VecEnv):
        return env
    if isinstance(env, VectorEnv):
        return GymnasiumVecEnv(env, allow_idle_steps=True, lazy_infos=True)
    single = maybe_make_env(env, verbose=0)
    if not isinstance(single, gym.Env):
        raise TypeError(f"Expected an env or an id, but got {env!r}.")
    keeps_statistics = is_wrapped(single, Monitor) or is_wrapped(single, gym.wrappers.RecordEpisodeStatistics)
    return DummyVecEnv([lambda: Monitor(single) if monitor and not keeps_statistics else single])


def for_training(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
    """As SB3 wraps an env, for RainbowDQN's spaces alone."""
    is_vector = isinstance(env, VectorEnv)
    observations, actions = (
        getattr(env, f"{'single_' * is_vector}{name}_space", None) for name in ("observation", "action")
    )
    if observations is not None:
        require_supported(observations, actions)
    env = as_vec_env(env, monitor_wrapper)
    if is_image_space(env.observation_space) and channels_of(env.observation_space) == "first":
        return env  # SB3 would take the shortest side for the channels.
    return BaseAlgorithm._wrap_env(env, verbose)
