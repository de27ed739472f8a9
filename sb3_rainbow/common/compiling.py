"""This package compiles its numba kernels as snake_gym does, and shares threads with torch."""

import torch as th

from snake_gym import compiling
from snake_gym.compiling import kernel, lean_kernel, share_of, threaded_kernel

__all__ = ["kernel", "lean_kernel", "share_of", "threaded_kernel", "threads_for"]


def threads_for(job_bytes: int) -> int:
    """How many threads should share a job: never more than torch may use, as both draw on the same cores."""
    allowed = th.get_num_threads()
    return 1 if allowed == 1 else min(allowed, compiling.threads_for(job_bytes))
