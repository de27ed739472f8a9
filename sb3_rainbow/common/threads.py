"""Using a second core by running two jobs side by side.

Sharing each small operation among threads gains little, and those threads wait for each other by spinning, which
collapses beside a busy program. Two Python threads sleep instead, and torch and numba release the GIL.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import Any

import torch as th

from sb3_rainbow.common.trees import split_rows
from snake_gym.threads import serial


class _Local(threading.local):
    is_split = False
    helper: ThreadPoolExecutor | None = None


_local = _Local()


@contextmanager
def two_sides(large_operations: bool) -> Iterator[None]:
    """Split the threads that torch may use between this thread and a helper, for :func:`side_by_side`.

    :param large_operations: whether each side gains from threads of its own, where there are cores to spare
    """
    if _local.is_split:
        yield
        return
    threads = th.get_num_threads()
    share = max(1, threads // 2) if large_operations else 1
    with ExitStack() as cleanup:
        cleanup.callback(vars(_local).clear)
        cleanup.enter_context(serial())
        _local.is_split = True
        if threads > 1:
            cleanup.callback(th.set_num_threads, threads)
            th.set_num_threads(share)
            helper = ThreadPoolExecutor(max_workers=1, initializer=th.set_num_threads, initargs=(share,))
            _local.helper = cleanup.enter_context(helper)
        yield


def side_by_side[First, Second](first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Both results. With no helper they run in turn, so neither may touch what the other changes or draws from."""
    if _local.helper is None:
        return first(), second()
    pending = _local.helper.submit(second)
    try:
        return first(), pending.result()
    except BaseException:
        wait([pending])
        raise


def in_two_halves(
    function: Callable[..., th.Tensor], arguments: tuple[Any, ...], run_both: Callable[..., Any] = side_by_side
) -> th.Tensor:
    """``function(*arguments)``, for a function that treats each row of its arguments by itself."""
    first, second = split_rows(arguments, 2)
    return th.cat(run_both(lambda: function(*first), lambda: function(*second)))
