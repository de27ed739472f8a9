"""Argument checks whose errors name the value and the fix."""

import difflib
import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from snake_gym.checks import number, positive_number, switch, whole_number

__all__ = [
    "known_names",
    "number",
    "parameters_of",
    "plain",
    "positive_number",
    "signature_of",
    "switch",
    "whole_number",
]


def known_names(owner: str, given: Iterable[str], known: Iterable[str], hints: Mapping[str, str] | None = None) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            guess = f"did you mean {close[0]!r}?" if close else "see docs/rainbow.md"
            raise TypeError(f"{owner} {name!r}: {(hints or {}).get(name, guess)}")


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """A user's annotations may name types that are imported only for a type checker."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def parameters_of(kind: type) -> set[str]:
    """The keywords that a class takes, those that it hands on to its parents through ``**kwargs`` included."""
    names: set[str] = set()
    for each in kind.__mro__[:-1]:
        if "__init__" in vars(each):
            parameters = list(signature_of(vars(each)["__init__"]).parameters.values())[1:]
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
