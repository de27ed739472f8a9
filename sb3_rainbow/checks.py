"""Argument checks whose errors name the value and the fix."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np


def whole_number(name: str, value: Any, low: int) -> int:
    """Also takes floats such as 1e6, which is how people write large counts."""
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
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
