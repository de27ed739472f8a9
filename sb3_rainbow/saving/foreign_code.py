"""Captured envs whose lambdas another version of Python saved. Their state is kept, and the new env's lambdas run."""

import types
from typing import Any, NoReturn

from stable_baselines3.common.vec_env import VecEnv

from sb3_rainbow.envs import capture, pickling
from sb3_rainbow.envs.layers import all_layers, shallow_copy

_CONSTRUCTOR_RECORDS = ("_saved_kwargs", "_cached_spec")  # Gymnasium's wrappers keep their arguments here too.


def without_code(state: dict[str, Any], env: VecEnv) -> dict[str, Any]:
    """A capture that is safe to restore into ``env``. Its games are None if they cannot be parted from their code."""
    has_episodes, content = state["games"]
    layers = list(all_layers(env))
    try:
        states = _Unpickler(content, layers).load()
        games = (has_episodes, _pickled_without_functions(states, layers))
    except Exception:  # Whatever an env holds may refuse in its own way.
        games = None
    return state | {"games": games}


def capture_of_pickled_envs(content: bytes, holder: VecEnv, attribute: str) -> dict[str, Any]:
    """Such a capture from formats 1 to 3, which pickled all that ``holder`` has under ``attribute``."""
    layers = list(all_layers(holder))
    try:
        saved = shallow_copy(holder, **{attribute: _Unpickler(content, []).load()})
        layers = list(all_layers(saved))
        states = [(layer, capture.state_of(layer)) for layer in layers]
        games = (True, _pickled_without_functions(states, layers))
    except Exception:
        games = None
    return {"names": capture.names_of(layers), "games": games}


def _pickled_without_functions(states: list[tuple[Any, dict[str, Any]]], layers: list[Any]) -> bytes:
    """It raises if a foreign function lies deeper than a layer's own attributes."""
    for _, attributes in states:
        for name, value in list(attributes.items()):
            if isinstance(value, _ForeignFunction) or name in _CONSTRUCTOR_RECORDS:
                del attributes[name]
    return pickling.dumps(states, layers)


class _ForeignFunction:
    """It takes a function's place. It cannot be pickled, so one that lies deep inside a value is noticed."""

    def __init__(self, *_: Any) -> None:
        pass

    def __reduce__(self) -> NoReturn:
        raise TypeError("its code is for another version of Python")


def _ignore(*_: Any) -> None:
    pass


def _builtin_type(name: str) -> Any:
    return _ignore if name == "CodeType" else getattr(types, name)


# A pickle names these functions of cloudpickle's to rebuild bytecode. Their stand-ins build none.
_STAND_INS = {"_make_function": _ForeignFunction, "_function_setstate": _ignore, "_builtin_type": _builtin_type}


class _Unpickler(pickling.EnvUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("cloudpickle"):
            if name.startswith("_make_skeleton"):
                raise TypeError("a local class is of no use without its methods")
            if name in _STAND_INS:
                return _STAND_INS[name]
        return super().find_class(module, name)
