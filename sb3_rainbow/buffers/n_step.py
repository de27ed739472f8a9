"""The replay buffer's kernels: they store a step's observations, and read n-step windows back."""

from typing import NamedTuple

import numpy as np
from numba import prange

from sb3_rainbow.common.compiling import kernel, lean_kernel, share_of, threaded_kernel, threads_for

# What follows a transition. Only CONTINUES lets an n-step window run on, and only TERMINAL stops the
# bootstrap. IDLE marks a step that an env spent on a reset, which is never sampled.
CONTINUES, TERMINAL, CUT, IDLE = range(4)


class Storage(NamedTuple):
    """A buffer's arrays. The first four have a row for each transition."""

    observations: np.ndarray
    rewards: np.ndarray
    endings: np.ndarray
    final_slots: np.ndarray  # Where final_observations has the next observation; 0 if that is stored a step later.
    final_observations: np.ndarray
    newest_next: np.ndarray  # Each env's next observation after the newest step.
    newest: int  # The newest step's first transition.


class Windows(NamedTuple):
    """``n`` transitions, each with the steps that follow it, up to ``n_steps`` in all."""

    observations: np.ndarray  # (2, n, bytes): before the first step, and after the last.
    rewards: np.ndarray  # (n, n_steps), with zeros past the last step.
    steps: np.ndarray
    last_indices: np.ndarray  # The last step's transition.


@lean_kernel
def _step_after(storage: Storage, index: int) -> int:
    after = index + len(storage.newest_next)
    return after if after < len(storage.rewards) else after - len(storage.rewards)


@lean_kernel
def _is_newest(storage: Storage, index: int) -> bool:
    return 0 <= index - storage.newest < len(storage.newest_next)


@lean_kernel
def _copy(source: np.ndarray, out: np.ndarray) -> None:
    for byte in range(len(out)):
        out[byte] = source[byte]


@lean_kernel
def _read(storage: Storage, indices: np.ndarray, out: Windows, start: int, stop: int) -> None:
    """Walk each transition's env forward, to an episode's end, the write head or the window's end."""
    for i in range(start, stop):
        index = indices[i]
        for step in range(out.rewards.shape[1]):
            out.rewards[i, step] = storage.rewards[index]
            out.steps[i] = step + 1
            out.last_indices[i] = index
            if storage.endings[index] != CONTINUES or _is_newest(storage, index):
                break
            index = _step_after(storage, index)
    for i in range(start, stop):  # A loop of its own, so that the cache misses of different windows overlap.
        last = out.last_indices[i]
        _copy(storage.observations[indices[i]], out.observations[0, i])
        if _is_newest(storage, last):
            _copy(storage.newest_next[last - storage.newest], out.observations[1, i])
        elif storage.final_slots[last]:
            _copy(storage.final_observations[storage.final_slots[last]], out.observations[1, i])
        else:
            _copy(storage.observations[_step_after(storage, last)], out.observations[1, i])


@threaded_kernel
def _read_in_threads(storage: Storage, indices: np.ndarray, out: Windows, threads: int) -> None:
    for part in prange(threads):
        start, stop = share_of(len(indices), part, threads)
        _read(storage, indices, out, start, stop)


def read_windows(storage: Storage, indices: np.ndarray, n_steps: int) -> Windows:
    count = len(indices)
    out = Windows(
        observations=np.empty((2, count, storage.observations.shape[1]), np.uint8),
        rewards=np.zeros((count, n_steps), np.float32),
        steps=np.empty(count, np.int64),
        last_indices=np.empty(count, np.int64),
    )
    threads = threads_for(out.observations.nbytes)
    if threads > 1:
        _read_in_threads(storage, indices, out, threads)
    else:
        _read(storage, indices, out, 0, count)
    return out


@lean_kernel
def first_unstorable(rewards: np.ndarray) -> int:
    """The first env whose reward is no finite float32, or -1."""
    for env in range(len(rewards)):
        if not abs(rewards[env]) < 3.4e38:
            return env
    return -1


@lean_kernel
def extremes(rewards: np.ndarray) -> tuple[float, float]:
    lowest = highest = rewards[0]
    for reward in rewards:
        lowest = min(lowest, reward)
        highest = max(highest, reward)
    return lowest, highest


@kernel
def _store(rows: np.ndarray, expected: np.ndarray, out: np.ndarray, changed: np.ndarray) -> None:
    _copy(rows.reshape(-1), out.reshape(-1))
    for row in range(len(rows)):
        difference = np.uint8(0)
        for byte in range(rows.shape[1]):
            difference = np.uint8(difference | (rows[row, byte] ^ expected[row, byte]))
        changed[row] = difference != 0


@threaded_kernel
def _store_in_threads(
    rows: np.ndarray, expected: np.ndarray, out: np.ndarray, changed: np.ndarray, threads: int
) -> None:
    for part in prange(threads):
        start, stop = share_of(len(rows), part, threads)
        _store(rows[start:stop], expected[start:stop], out[start:stop], changed[start:stop])


def store_rows(rows: np.ndarray, expected: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Copy ``rows`` to ``out``, and return which of them differ from ``expected``."""
    changed = np.empty(len(rows), bool)
    threads = threads_for(rows.nbytes)
    if threads > 1:
        _store_in_threads(rows, expected, out, changed, threads)
    else:
        _store(rows, expected, out, changed)
    return changed
