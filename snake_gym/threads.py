"""When kernels may use threads. ``import snake_gym`` loads this, so it must not load numba."""

import contextlib
import functools
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

# Below this much output, waking a second thread costs more than it saves.
_MIN_THREADED_BYTES = 200_000
# numba's portable thread pool aborts the process when two Python threads enter it at once.
_MAIN_THREAD = threading.main_thread()
_STALL_SECONDS = 0.001  # Under a scheduler's time slice, and over the time to wake a thread.
_REST_PER_STALL = 30
_MAX_REST_SECONDS = 0.25

_reasons_for_serial: list[str] = []
_fastest_seconds: dict[tuple[Any, int], float] = {}
_resting_until = 0.0


def threads_for(output_bytes: int) -> int:
    """How many threads should share a job that writes this much."""
    if output_bytes < _MIN_THREADED_BYTES or _reasons_for_serial or threading.current_thread() is not _MAIN_THREAD:
        return 1
    if time.perf_counter() < _resting_until:
        return 1
    return min(_pool().get_num_threads(), 2 * output_bytes // _MIN_THREADED_BYTES)


@contextlib.contextmanager
def serial() -> Iterator[None]:
    """Inside this, :func:`threads_for` gives 1: for programs that have their own use for the other cores."""
    _reasons_for_serial.append("asked")
    try:
        yield
    finally:
        _reasons_for_serial.remove("asked")


def run_threaded(kernel: Callable[..., None], output_bytes: int, *arguments: Any) -> None:
    """Call a threaded kernel, and do without threads for a while if it stalls.

    When another program holds a core, each call waits a whole time slice for the thread that needs it.
    """
    global _resting_until
    started = time.perf_counter()
    kernel(*arguments)
    seconds, job = time.perf_counter() - started, (kernel, output_bytes.bit_length())
    _fastest_seconds[job] = min(seconds, _fastest_seconds.get(job, seconds))
    # The second test catches a job that has never yet run undisturbed: no kernel is slower than 1 GB/s.
    stall = seconds - min(4 * _fastest_seconds[job], output_bytes / 1e9)
    if stall > _STALL_SECONDS:
        _resting_until = started + seconds + min(_REST_PER_STALL * stall, _MAX_REST_SECONDS)


@functools.cache
def _pool() -> Any:
    import numba

    # Starting the pool sets OpenMP's thread count for the calling thread, which is where torch keeps
    # its own. From a throwaway thread, that leaves torch.set_num_threads() as the user set it.
    starter = threading.Thread(target=numba.get_num_threads)
    starter.start()
    starter.join()
    return numba


def _note_fork() -> None:
    # Under GNU OpenMP, a forked child dies or hangs in a pool that its parent started, even through torch.
    _reasons_for_serial.append("forked")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
if multiprocessing.parent_process() and multiprocessing.get_start_method(allow_none=True) == "fork":
    _note_fork()  # The fork came before this import.
