"""Walking down through wrappers: SB3's, Gymnasium's vector ones, and those of single envs."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper


def _chain(env: Any, wrapper: type, inner: str) -> list[Any]:
    """The wrappers, outermost first, and then what they wrap."""
    layers = [env]
    while isinstance(layers[-1], wrapper):
        layers.append(getattr(layers[-1], inner))
    return layers


def sb3_layers(env: VecEnv) -> list[Any]:
    return _chain(env, VecEnvWrapper, "venv")


def vector_layers(env: VectorEnv) -> list[Any]:
    return _chain(env, VectorWrapper, "env")


def single_layers(env: gym.Env) -> list[Any]:
    return _chain(env, gym.Wrapper, "env")


def all_layers(env: Any) -> Iterator[Any]:
    """Every layer in this process, outermost first."""
    yield env
    if isinstance(env, DummyVecEnv | SyncVectorEnv):
        for single in env.envs:
            yield from all_layers(single)
    elif isinstance(env, VecEnvWrapper):
        yield from all_layers(env.venv)
    elif isinstance(env, VectorWrapper | gym.Wrapper) or isinstance(getattr(env, "__dict__", {}).get("env"), VectorEnv):
        yield from all_layers(env.env)


def innermost(env: Any) -> Any:
    """What lies under every wrapper and adapter. Of several single envs, that is the last."""
    *_, last = all_layers(env)
    return last


def autoreset_mode_of(env: VectorEnv) -> AutoresetMode:
    # An env's own attribute comes first, since ale-py writes the mode into metadata that all its envs share.
    base = env.unwrapped
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(vars(base).get("autoreset_mode", declared) if env.metadata is base.metadata else declared)
