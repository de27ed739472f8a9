"""Captured envs whose lambdas another version of Python saved. Their state is kept, and the new env's lambdas run."""

import io
import types
from typing import Any, NoReturn

from stable_baselines3.common.vec_env import VecEnv

from sb3_rainbow.envs import capture, pickling
from sb3_rainbow.envs.layers import all_layers, shallow_copy
from sb3_rainbow.saving import old_names

_CONSTRUCTOR_RECORDS = ("_saved_kwargs", "_cached_spec")  # Gymnasium's wrappers keep their arguments here too.


def without_code(state: dict[str, Any], env: VecEnv) -> dict[str, Any]:
    """A capture that is safe to restore into ``env``. Its games are None if they cannot be parted from their code."""
    has_episodes, content = state["games"]
    layers = list(all_layers(env))
    try:
        states = _Unpickler(content, layers).load()
        for _, own in states:
            _remove_functions(own)
        return state | {"games": (has_episodes, pickling.dumps(states, layers))}
    except Exception:  # Whatever an env holds may refuse in its own way.
        return state | {"games": None}


def capture_of_pickled_envs(content: bytes, holder: VecEnv, attribute: str) -> dict[str, Any]:
    """The same for formats 1 to 3, which pickled all that ``holder`` has under ``attribute``."""
    try:
        saved = shallow_copy(holder, **{attribute: _Unpickler(content, []).load()})
    except Exception:
        return {"names": capture.names_of(list(all_layers(holder))), "games": None}
    for layer in all_layers(saved):
        _remove_functions(vars(layer))
    return capture.capture_env(saved)


def _remove_functions(attributes: dict[str, Any]) -> None:
    for name, value in list(attributes.items()):
        if isinstance(value, _ForeignFunction) or name in _CONSTRUCTOR_RECORDS:
            del attributes[name]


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


# In place of the functions that cloudpickle's pickles name.
_STAND_INS = {"_make_function": _ForeignFunction, "_function_setstate": _ignore, "_builtin_type": _builtin_type}


class _Unpickler(old_names.Unpickler):
    def __init__(self, content: bytes, layers: list[Any]) -> None:
        super().__init__(io.BytesIO(content))
        self._layers = layers

    def persistent_load(self, index: int) -> Any:
        return self._layers[index]

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("cloudpickle"):
            if name.startswith("_make_skeleton"):
                raise TypeError("a local class is of no use without its methods")
            if name in _STAND_INS:
                return _STAND_INS[name]
        return super().find_class(module, name)
