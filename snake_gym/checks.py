"""Argument checks whose errors name the value and the fix. Both packages use them, so they load nothing slow."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np


def _span(low: float, high: float) -> str:
    if high < math.inf:
        return f" from {low} to {high}"
    return f" of at least {low}" if low > -math.inf else ""


def whole_number(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """Also takes floats such as 1e6, which is how people write large counts."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    is_whole_float = isinstance(value, float | np.floating) and value.is_integer()
    if not (is_integer or is_whole_float) or not low <= int(value) <= high:
        raise ValueError(f"{name}={value!r} is not allowed: use a whole number{_span(low, high)}.")
    return int(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or not low <= value <= high:
        raise ValueError(f"{name}={value!r} is not allowed: use a finite number{_span(low, high)}.")
    return float(value)


def positive_number(name: str, value: Any, high: float = math.inf) -> float:
    if number(name, value, 0, high) == 0:
        raise ValueError(f"{name}={value!r} is not allowed: use a number above 0.")
    return float(value)


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name}={value!r} is not allowed: use True or False.")
    return bool(value)


def one_of(name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{name}={value!r} is unknown: use one of {', '.join(map(repr, choices))}.")
