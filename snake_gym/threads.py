"""When kernels may use threads. ``import snake_gym`` loads this, so it must not load numba."""

import contextlib
import ctypes
import functools
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

# Below this much output, waking a second thread costs more than it saves.
_MIN_THREADED_BYTES = 200_000
# numba's portable thread pool aborts the process when two Python threads enter it at once.
_MAIN_THREAD = threading.main_thread()
_STALL_SECONDS = 0.001  # Under a scheduler's time slice, and over the time to wake a thread.
_SLOWEST_BYTES_PER_SECOND = 1e9
_REST_PER_STALL = 30
_MAX_REST_SECONDS = 0.25

_reasons_for_serial: list[str] = []
_fastest_seconds: dict[tuple[Any, int], float] = {}
_resting_until = 0.0


def threads_for(output_bytes: int) -> int:
    """How many threads should share a job that writes this much."""
    if output_bytes < _MIN_THREADED_BYTES or _reasons_for_serial:
        return 1
    if threading.current_thread() is not _MAIN_THREAD or time.perf_counter() < _resting_until:
        return 1
    return min(started_numba().get_num_threads(), 2 * output_bytes // _MIN_THREADED_BYTES)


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
    seconds = time.perf_counter() - started
    job = (kernel, output_bytes.bit_length())
    _fastest_seconds[job] = min(seconds, _fastest_seconds.get(job, seconds))
    # The second bound is for a job that has never yet run undisturbed.
    expected_at_most = min(4 * _fastest_seconds[job], output_bytes / _SLOWEST_BYTES_PER_SECOND)
    stall = seconds - expected_at_most
    if stall > _STALL_SECONDS:
        _resting_until = started + seconds + min(_REST_PER_STALL * stall, _MAX_REST_SECONDS)


@functools.cache
def started_numba() -> Any:
    """numba, with its thread pool started. Call it from the main thread: TBB hangs at exit if another started it."""
    import numba

    if sys.platform == "darwin" and "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
        # torch brings its own OpenMP there, and a process that starts a second one is aborted.
        numba.config.THREADING_LAYER_PRIORITY = ["tbb", "workqueue", "omp"]  # type: ignore[attr-defined]
    with _keeping_openmps_thread_count():
        numba.get_num_threads()
    return numba


@contextlib.contextmanager
def _keeping_openmps_thread_count() -> Iterator[None]:
    """Starting numba's pool overwrites it. On Linux, torch shares that OpenMP and keeps its own count there."""
    try:
        openmp = ctypes.CDLL("libgomp.so.1")
    except OSError:
        openmp = None
    count = openmp.omp_get_max_threads() if openmp else 0
    yield
    if openmp:
        openmp.omp_set_num_threads(count)


def _note_fork() -> None:
    # Under GNU OpenMP, a forked child dies or hangs in a pool that its parent started, even through torch.
    _reasons_for_serial.append("forked")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
if multiprocessing.parent_process() and multiprocessing.get_start_method(allow_none=True) == "fork":
    _note_fork()  # The fork came before this import.
