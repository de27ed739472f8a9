"""Argument checks whose errors name the value and the fix."""

import difflib
import inspect
import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np


def whole_number(name: str, value: Any, low: int) -> int:
    """Also takes floats such as 1e6, which is how people write large counts."""
    is_whole = isinstance(value, Integral) or (isinstance(value, float | np.floating) and value.is_integer())
    if isinstance(value, bool) or not is_whole or value < low:
        raise ValueError(f"{name}={value!r} is not allowed: use a whole number of at least {low}.")
    return int(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or not low <= value <= high:
        raise ValueError(f"{name}={value!r} is not allowed: use a finite number from {low} to {high}.")
    return float(value)


def positive_number(name: str, value: Any, high: float = math.inf) -> float:
    if number(name, value, 0, high) == 0:
        raise ValueError(f"{name}={value!r} is not allowed: use a number above 0.")
    return float(value)


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name}={value!r} is not allowed: use True or False.")
    return bool(value)


def known_names(owner: str, given: Iterable[str], known: Iterable[str], hints: Mapping[str, str] | None = None) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            close = [f"did you mean {each!r}?" for each in difflib.get_close_matches(name, known, n=1)]
            hint = (hints or {}).get(name) or next(iter(close), "see docs/rainbow.md")
            raise TypeError(f"{owner} {name!r}: {hint}")


def parameters_of(kind: type) -> set[str]:
    """The keywords that a class takes, those that it hands on to its parents through ``**kwargs`` included."""
    names: set[str] = set()
    for each in kind.__mro__[:-1]:
        if "__init__" in vars(each):
            parameters = list(inspect.signature(vars(each)["__init__"]).parameters.values())[1:]
            names |= {one.name for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)}
            if not any(one.kind is one.VAR_KEYWORD for one in parameters):
                break
    return names


def plain(value: Any) -> Any:
    """With numpy's numbers as Python's, which JSON and torch's safe loader can read."""
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    if type(value) is dict:
        return {key: plain(each) for key, each in value.items()}
    return value.item() if isinstance(value, np.generic) else value
