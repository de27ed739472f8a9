"""Pickling envs by the state that they are in, whatever their own pickling methods would keep."""

import io
import threading
from collections.abc import Callable
from typing import IO, Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.toy_text import BlackjackEnv
from gymnasium.utils import EzPickle
from gymnasium.vector import VectorEnv
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_rainbow.envs.layers import comes_from
from sb3_rainbow.saving import old_names

_NEW_LOCKS: dict[type, Callable[[], Any]] = {type(new()): new for new in (threading.Lock, threading.RLock)}


class EnvPickler(cloudpickle.Pickler):
    """:param shared: objects to store as their index in this list, which :func:`loads` must be given again"""

    def __init__(self, file: IO[bytes], shared: list[Any]) -> None:
        super().__init__(file)
        self.shared = shared
        self._indices = {id(each): index for index, each in enumerate(shared)}

    def persistent_id(self, value: Any) -> int | None:
        return self._indices.get(id(value))

    def share(self, value: Any) -> None:
        if id(value) not in self._indices:
            self._indices[id(value)] = len(self.shared)
            self.shared.append(value)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseAlgorithm) and value.env is not None:  # Its pickle would hold the env once more.
            raise TypeError("it refers to a model in training")
        if type(value) in _NEW_LOCKS:
            return _NEW_LOCKS[type(value)], ()
        if _own_pickle_may_lose_state(value):
            return with_attributes((blank, (type(value),)), vars(value))
        return super().reducer_override(value)


class EnvUnpickler(old_names.Unpickler):
    def __init__(self, content: bytes, shared: list[Any]) -> None:
        super().__init__(io.BytesIO(content))
        self._shared = shared

    def persistent_load(self, index: int) -> Any:
        return self._shared[index]


def _own_pickle_may_lose_state(value: Any) -> bool:
    if isinstance(value, EzPickle):  # It pickles its constructor's arguments, and loses every later change.
        return True
    if not isinstance(value, gym.Env | VectorEnv):
        return False
    methods = ("__getstate__", "__reduce__", "__reduce_ex__")
    pickles_itself = any(getattr(type(value), name) is not getattr(object, name) for name in methods)
    return pickles_itself and _can_be_pickled(vars(value), [value])


def attributes_of(layer: Any) -> dict[str, Any]:
    """``vars(layer)``, less the pygame objects that Gymnasium's own envs make when they first render."""
    attributes = dict(vars(layer))
    if comes_from(layer, "gymnasium.envs"):
        for name in [name for name, value in attributes.items() if _holds_pygame(value)]:
            attributes[name] = None
            if isinstance(layer, BlackjackEnv):  # It asks whether it has the attribute.
                del attributes[name]
    return attributes


def _holds_pygame(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return comes_from(first, "pygame")


def blank(kind: type) -> Any:
    return object.__new__(kind)


def _set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    vars(target).update(attributes)


def with_attributes(call: tuple[Any, tuple[Any, ...]], attributes: dict[str, Any]) -> tuple[Any, ...]:
    """What ``__reduce__`` would return for an object that ``call`` makes, and that then takes ``attributes``."""
    return *call, attributes, None, None, _set_attributes


def dumps(value: Any, shared: list[Any]) -> bytes:
    file = io.BytesIO()
    EnvPickler(file, shared).dump(value)
    return file.getvalue()


def loads(content: bytes, shared: list[Any]) -> Any:
    return EnvUnpickler(content, shared).load()


def picklable(attributes: dict[str, Any], shared: list[Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if _can_be_pickled(value, shared)}


def picklable_attributes(env: Any) -> dict[str, Any]:
    return picklable(attributes_of(env), [env])


def _can_be_pickled(value: Any, shared: list[Any]) -> bool:
    try:
        dumps(value, shared)
    except Exception:  # Whatever an env holds may refuse in its own way.
        return False
    return True
