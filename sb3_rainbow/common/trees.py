"""Arrays and tensors that are nested in tuples, lists and dicts."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch as th

_ARRAYS = (th.Tensor, np.ndarray)


def map_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    """A tree like ``tree``, with ``function`` applied to each array."""
    if isinstance(tree, _ARRAYS):
        return function(tree)
    if isinstance(tree, (tuple, list)):
        parts = [map_arrays(function, part) for part in tree]
        is_named_tuple = hasattr(tree, "_fields")
        return type(tree)(*parts) if is_named_tuple else type(tree)(parts)
    if isinstance(tree, dict):
        return {key: map_arrays(function, part) for key, part in tree.items()}
    return tree


def arrays_in(tree: Any) -> list[Any]:
    arrays: list[Any] = []
    map_arrays(arrays.append, tree)
    return arrays


def count_rows(tree: Any) -> int:
    return len(arrays_in(tree)[0])


def with_arrays(tree: Any, arrays: Iterable[Any]) -> Any:
    """A tree like ``tree``, with these in place of its own arrays, in order."""
    remaining = iter(arrays)
    return map_arrays(lambda _: next(remaining), tree)


def split_rows(tree: Any, parts: int) -> list[Any]:
    """Trees like ``tree``, which share out the rows of each of its tensors in order."""
    if parts == 1:
        return [tree]
    chunks = [tensor.chunk(parts) for tensor in arrays_in(tree)]
    return [with_arrays(tree, tensors) for tensors in zip(*chunks, strict=True)]


def join_rows(trees: list[Any]) -> Any:
    """The reverse of :func:`split_rows`."""
    counterparts = zip(*map(arrays_in, trees), strict=True)
    return with_arrays(trees[0], (th.cat([th.as_tensor(array) for array in arrays]) for arrays in counterparts))
