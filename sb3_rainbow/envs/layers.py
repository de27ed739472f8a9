"""Walking down through wrappers: SB3's, Gymnasium's vector ones, and those of single envs."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper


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
    """Every layer in this process, each before those that it wraps."""
    yield env
    if isinstance(env, DummyVecEnv | SyncVectorEnv):
        for single in env.envs:
            yield from all_layers(single)
    elif isinstance(env, VecEnvWrapper):
        yield from all_layers(env.venv)
    elif isinstance(env, VectorWrapper | gym.Wrapper) or _adapts_a_vector_env(env):
        yield from all_layers(env.env)


def _adapts_a_vector_env(env: Any) -> bool:
    return isinstance(env, VecEnv) and isinstance(vars(env).get("env"), VectorEnv)


def innermost(env: Any) -> Any:
    """What lies under every wrapper and adapter. Of several single envs, that is the last."""
    *_, last = all_layers(env)
    return last


def shallow_copy[Layer](layer: Layer, **changes: Any) -> Layer:
    """A layer that shares all with ``layer`` but ``changes``. ``copy.copy`` would go through its pickling methods."""
    copy = object.__new__(type(layer))
    vars(copy).update(vars(layer), **changes)
    return copy


class StandIn:
    """It answers as ``env`` does, except with the given methods."""

    def __init__(self, env: Any, **methods: Callable[..., Any]) -> None:
        self._env = env
        vars(self).update(methods)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)


@contextmanager
def relinked[Layer](layer: Layer, link: str, inner: Any) -> Iterator[Layer]:
    """A copy of ``layer`` whose attribute ``link`` leads to ``inner``. ``layer`` then takes the state that it reached.

    So we can run one step or reset of a user's wrapper over something of ours, and leave the user's chain as it is.
    """
    copy = shallow_copy(layer, **{link: inner})
    before = dict(vars(copy))
    yield copy
    for name, value in vars(copy).items():
        if name not in before or before[name] is not value:
            vars(layer)[name] = value


def has_attr(env: VecEnv, name: str) -> bool:
    """``env.has_attr``, which bridges to other libraries' vector envs may lack, or fail at in any way."""
    try:
        return bool(env.has_attr(name))
    except Exception:
        return False


def end_whole_games(env: VecEnv) -> None:
    """Make the next reset a real one. SB3's EpisodicLifeEnv ignores it, seed and all, until its game has ended."""
    if has_attr(env, "was_real_done"):
        env.env_method("set_wrapper_attr", "was_real_done", True)


def autoreset_mode_of(env: VectorEnv) -> AutoresetMode:
    # An env's own attribute comes first, since ale-py writes the mode into metadata that all its envs share.
    base = env.unwrapped
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    if env.metadata is base.metadata:
        return AutoresetMode(vars(base).get("autoreset_mode", declared))
    return AutoresetMode(declared)


def comes_from(env: Any, *modules: str) -> bool:
    """Whether its class, or a parent, is from one of these optional packages. Asking so imports none of them."""
    return any(kind.__module__.startswith(modules) for kind in type(env).__mro__)


def is_atari_vector_env(env: Any) -> bool:
    return isinstance(env, VectorEnv) and comes_from(env, "ale_py")


def single_env_wrappers(env: VecEnv) -> list[list[str]]:
    """For each single env, the class names of its layers, outermost first. They may be in other processes."""
    for layer in all_layers(env):
        if isinstance(layer, SyncVectorEnv | AsyncVectorEnv):
            return [re.findall(r"<(\w+)", text) for text in layer.call("__str__")]
        if isinstance(layer, DummyVecEnv | SubprocVecEnv):
            return [re.findall(r"<(\w+)", text) for text in layer.env_method("__str__")]
    return []
