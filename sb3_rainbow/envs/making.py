"""Making envs from an id, and turning an env of any kind into an SB3 ``VecEnv``."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize

from sb3_rainbow.common.spaces import FlatTuple, channels_of, require_supported
from sb3_rainbow.envs import snakes
from sb3_rainbow.envs.adapter import GymnasiumVecEnv
from sb3_rainbow.envs.masks import ReportFinalMask
from sb3_rainbow.envs.tuples import without_tuples

Wrap = Callable[[Any], Any]


def make_single_env(env_id: str | EnvSpec, wrappers: Sequence[Wrap] = (), /, **kwargs: Any) -> gym.Env:
    """``gym.make`` and the wrappers. Observations that SB3 cannot read (tuples, nested dicts) are flattened."""
    env = gym.make(env_id, **kwargs)
    for wrap in wrappers:
        env = wrap(env)
    space = env.observation_space
    parts = space.spaces.values() if isinstance(space, spaces.Dict) else [space]
    if any(isinstance(part, spaces.Tuple | spaces.Dict) for part in parts):
        env = gym.wrappers.FlattenObservation(env)
    if isinstance(space, spaces.Tuple):  # So that a model trained on it takes tuples too.
        env.observation_space = FlatTuple(space)
    return env


def names_its_outcomes(env: Any) -> bool:
    """Whether the env reports ``info["score"]`` and an ``info["outcome"]`` that its metadata names."""
    return "outcomes" in env.metadata


def make_vector_env(
    env_id: str | EnvSpec,
    num_envs: int,
    wrappers: Sequence[Wrap] = (),
    mode: AutoresetMode = AutoresetMode.SAME_STEP,
    /,
    **kwargs: Any,
) -> VectorEnv:
    """A vector env whose game ``i`` follows seed ``s + i``."""
    if not wrappers and is_snake(env_id, **kwargs):
        return gym.make_vec(env_id, num_envs, autoreset_mode=mode, **kwargs)

    def make() -> gym.Env:
        env = make_single_env(env_id, wrappers, **kwargs)
        return ReportFinalMask(env) if env.has_wrapper_attr("action_masks") else env

    return gym.vector.SyncVectorEnv([make] * num_envs, autoreset_mode=mode)


def is_snake(env_id: str | EnvSpec, /, **kwargs: Any) -> bool:
    """Game ``i`` of Snake's native vector env is its single env on seed ``s + i``, which others do not promise."""
    with closing(make_single_env(env_id, **kwargs)) as env:
        spec = env.unwrapped.spec
        return snakes.is_native(env.unwrapped) and spec is not None and spec.vector_entry_point is not None


class EnvFromId(DummyVecEnv):
    """One env, which remembers that the user gave it as an id."""

    def __init__(self, env_id: str, monitor: bool) -> None:
        self.env_id = env_id
        super().__init__([lambda: _monitored(maybe_make_env(env_id, verbose=0), monitor)])


def _monitored(env: Any, monitor: bool) -> gym.Env:
    has_monitor = is_wrapped(env, Monitor) or is_wrapped(env, gym.wrappers.RecordEpisodeStatistics)
    return Monitor(env) if monitor and not has_monitor else env


def as_vec_env(env: Any, monitor: bool = False) -> VecEnv:
    """:param monitor: give a single env a Monitor, if it has none"""
    if isinstance(env, VecEnv):
        return env
    if isinstance(env, VectorEnv):
        return GymnasiumVecEnv(env, allow_idle_steps=True, lazy_infos=True)
    if isinstance(env, str):
        return EnvFromId(env, monitor)
    if not hasattr(env, "step"):
        raise TypeError(f"Expected an env or an id, but got {env!r}.")
    single = DummyVecEnv([lambda: env]).envs[0]  # It converts an env of the old Gym.
    return DummyVecEnv([lambda: _monitored(single, monitor)])


def for_training(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
    """As SB3 wraps an env, for RainbowDQN's spaces alone."""
    if isinstance(env, VectorEnv):
        require_supported(env.single_observation_space, env.single_action_space)
    elif isinstance(env, gym.Env):
        require_supported(env.observation_space, env.action_space)
    env = as_vec_env(env, monitor_wrapper)
    require_supported(env.observation_space, env.action_space)
    if isinstance(env.observation_space, spaces.Tuple) and unwrap_vec_normalize(env) is not None:
        raise ValueError("VecNormalize cannot hold a Tuple observation: wrap each env in FlattenObservation first.")
    env = without_tuples(env)
    if is_image_space(env.observation_space) and channels_of(env.observation_space) == "first":
        return env  # SB3 would take the shortest side for the channels.
    return BaseAlgorithm._wrap_env(env, verbose)
