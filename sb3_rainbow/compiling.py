"""How this package's numba kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and cache on disk. Kernels allocate nothing, so they skip reference counts."""
    options = {"nogil": True, "error_model": "numpy", "_nrt": False}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # A read-only install with no home folder has nowhere to cache.
        return numba.njit(**options)(function)
