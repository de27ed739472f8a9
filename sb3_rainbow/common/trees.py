"""Arrays and tensors that are nested in tuples, lists and dicts."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th

_ARRAYS = (th.Tensor, np.ndarray)


def map_arrays(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """A tree like ``tree``, with ``function`` applied to each array and to its counterparts in ``others``."""
    if isinstance(tree, _ARRAYS):
        return function(tree, *others)
    if isinstance(tree, dict):
        return {key: map_arrays(function, part, *(other[key] for other in others)) for key, part in tree.items()}
    if isinstance(tree, (tuple, list)):
        parts = [map_arrays(function, *counterparts) for counterparts in zip(tree, *others, strict=True)]
        is_named_tuple = hasattr(tree, "_fields")
        return type(tree)(*parts) if is_named_tuple else type(tree)(parts)
    return tree


def arrays_in(tree: Any) -> list[Any]:
    arrays: list[Any] = []
    map_arrays(arrays.append, tree)
    return arrays


def split_rows(tree: Any, parts: int) -> list[Any]:
    """Trees like ``tree``, which share out the rows of each of its tensors in order."""
    if parts == 1:
        return [tree]
    chunks = [tensor.chunk(parts) for tensor in arrays_in(tree)]
    return [_with_arrays(tree, tensors) for tensors in zip(*chunks, strict=True)]


def _with_arrays(tree: Any, arrays: tuple[Any, ...]) -> Any:
    remaining = iter(arrays)
    return map_arrays(lambda _: next(remaining), tree)
