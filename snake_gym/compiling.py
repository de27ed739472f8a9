"""How kernels are compiled and cached."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from snake_gym.sources import fingerprint
from snake_gym.threads import run_threaded, serial, threads_for

__all__ = ["kernel", "lean_kernel", "run_threaded", "serial", "share_of", "threaded_kernel", "threads_for"]

Kernel = Callable[..., Any]


def _compile(function: Kernel, **options: Any) -> Kernel:
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        compiled = numba.njit(cache=True, **options)(function)
        # numba watches only the kernel's own file, but compiles in kernels and constants from others.
        index = compiled._cache._cache_file
        index._source_stamp = (index._source_stamp, fingerprint(function.__module__))
    except RuntimeError, OSError, AttributeError:  # Nowhere to cache, no source, or no way to key the cache.
        return numba.njit(**options)(function)
    return compiled


def kernel(function: Kernel) -> Kernel:
    """Compile on first use, and cache on disk."""
    return _compile(function)


def lean_kernel(function: Kernel) -> Kernel:
    """A kernel that allocates nothing, and so can skip reference counts, which cost more than a move."""
    return _compile(function, _nrt=False, forceinline=True)


def threaded_kernel(function: Kernel) -> Kernel:
    """A kernel with a ``prange`` loop. Call it only when :func:`threads_for` gives more than 1."""
    return _compile(function, parallel=True)


@lean_kernel
def share_of(count: int, part: int, parts: int) -> tuple[np.int64, np.int64]:
    """Where one thread's share of ``count`` items starts and stops."""
    return count * np.int64(part) // parts, count * np.int64(part + 1) // parts
