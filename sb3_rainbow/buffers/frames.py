"""Stacked observations as the numbers of their frames, so that overlapping stacks store each frame once."""

import math
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_rainbow.buffers.codecs import DictCodec, is_binary
from sb3_rainbow.buffers.contents import copy_rows
from sb3_rainbow.common.compiling import kernel, lean_kernel

_BLANK = 0  # The number of the all-zero frame, which pads the first stacks of an episode.


class Stacking(NamedTuple):
    """Frames are shared only where they are equal, so a wrong description costs memory and nothing else.

    :param depth: frames in a stack
    :param last_axis: the Dict keys whose frames lie along the last axis and not the first; None stands for a Box
    """

    depth: int
    last_axis: Collection[str | None] = ()

    def fits(self, space: spaces.Space) -> bool:
        for key, part in parts_of(space).items():
            if not isinstance(part, spaces.Box):
                return False
            stacked_axis = -1 if key in self.last_axis else 0
            if (part.shape or (1,))[stacked_axis] % self.depth:
                return False
        return True


def parts_of(whole: Any) -> dict[Any, Any]:
    """A Dict's entries, or anything else under the key None."""
    return dict(whole) if isinstance(whole, dict | spaces.Dict) else {None: whole}


@lean_kernel
def _are_equal(one: np.ndarray, other: np.ndarray) -> bool:
    difference = np.uint8(0)
    for byte in range(len(one)):
        difference = np.uint8(difference | (one[byte] ^ other[byte]))
    return bool(difference == 0)


@kernel
def _number(stacks: np.ndarray, numbers: np.ndarray, pool: np.ndarray, free: np.ndarray) -> int:
    """Correct the guesses in ``numbers``. New frames take slots from ``free``, and their count is returned."""
    taken = 0
    for env in range(len(stacks)):
        for place, frame in enumerate(stacks[env]):
            for guess in (numbers[env, place], numbers[env, max(place - 1, 0)], np.uint32(_BLANK)):
                if _are_equal(frame, pool[guess]):
                    numbers[env, place] = guess
                    break
            else:
                numbers[env, place] = free[taken]
                for byte in range(len(frame)):
                    pool[free[taken], byte] = frame[byte]
                taken += 1
    return taken


class SharedFrames:
    """A codec whose rows hold the numbers of frames in a pool."""

    def __init__(self, space: spaces.Space, stacking: Stacking, capacity: int) -> None:
        if not stacking.fits(space):
            raise ValueError(f"{space} is not a stack of {stacking.depth} frames.")
        self._parts = parts_of(space)
        self._stacking = stacking
        self._frame_codec = DictCodec(
            spaces.Dict({str(key): self._frame_of(part) for key, part in self._parts.items()})
        )
        self.nbytes = 4 * stacking.depth
        self.frame_bytes = self._frame_codec.nbytes
        # Episodes' first frames come on top of one a step. Memory that is never written costs nothing.
        self._pool = np.zeros((capacity + capacity // 4 + 1, self.frame_bytes), np.uint8)
        self._free = np.zeros(0, np.uint32)
        self._offered = 1  # Slots from here on have never been used.

    def _frame_of(self, space: Any) -> spaces.Box:
        shape = (math.prod(space.shape) // self._stacking.depth,)
        return spaces.Box(0, 1 if is_binary(space) else 2, shape, space.dtype)  # A codec reads no more of the bounds.

    def _split(self, observations: Any, count: int) -> np.ndarray:
        depth, last_axis = self._stacking
        given = parts_of(observations)
        frames = {}
        for key, space in self._parts.items():
            values = np.asarray(given[key])
            if values.shape != (count, *space.shape):
                raise ValueError(f"Got observations of shape {values.shape}, but expected {(count, *space.shape)}.")
            if key in last_axis:
                values = values.reshape(count, -1, depth, space.shape[-1] // depth).swapaxes(1, 2)
            frames[str(key)] = values.reshape(count * depth, -1)
        return self._frame_codec.encode(frames, count * depth).reshape(count, depth, -1)

    def _joined(self, frames: dict[str, Any]) -> Any:
        depth, last_axis = self._stacking
        stacks = {}
        for key, space in self._parts.items():
            values = frames[str(key)]
            if key in last_axis:
                values = values.reshape(len(values) // depth, depth, -1, space.shape[-1] // depth).swapaxes(1, 2)
            stacks[key] = values.reshape(-1, *space.shape)
        return stacks.get(None, stacks)

    def encode_step(
        self,
        observations: Any,
        next_observations: Any,
        expected: np.ndarray,
        rows_in_use: Callable[[], Iterable[np.ndarray]],
    ) -> tuple[np.ndarray, ...]:
        """The rows of both.

        :param expected: the rows of the last step's next observations
        :param rows_in_use: gives every row that is still needed. Frames that none of them names are reused.
        """
        numbers = expected.view(np.uint32).copy()
        stacks = self._split(observations, len(expected))
        next_stacks = self._split(next_observations, len(expected))
        if len(self._free) < 2 * numbers.size:
            self._find_room(2 * numbers.size, rows_in_use())
        self._store(stacks, numbers)
        next_numbers = np.hstack([numbers[:, 1:], numbers[:, -1:]])  # The guess: the stack moves on by one frame.
        self._store(next_stacks, next_numbers)
        return numbers.view(np.uint8), next_numbers.view(np.uint8)

    def _store(self, stacks: np.ndarray, numbers: np.ndarray) -> None:
        taken = _number(stacks, numbers, self._pool, self._free)
        self._free = self._free[taken:]

    def _find_room(self, needed: int, rows_in_use: Iterable[np.ndarray]) -> None:
        """It finds enough to last, since a search reads the whole buffer."""
        is_free = np.arange(self._offered) != _BLANK
        for rows in rows_in_use:
            is_free[rows.view(np.uint32)] = False
        free = np.flatnonzero(is_free)
        old = self._offered
        self._offered += max(0, needed + len(self._pool) // 64 - len(free))
        self._free = np.concatenate([free, np.arange(old, self._offered)]).astype(np.uint32)
        if self._offered > len(self._pool):
            self._fill(self._pool[:old], self._offered + self._offered // 2)

    def _fill(self, frames: np.ndarray, size: int) -> None:
        self._pool = np.zeros((size, self.frame_bytes), np.uint8)
        self._pool[: len(frames)] = frames

    def decode(self, rows: np.ndarray) -> Any:
        return self._joined(self._frame_codec.decode(self._pool[rows.view(np.uint32).ravel()]))

    def for_transfer(self, rows: np.ndarray, device: th.device) -> Any:
        return self.decode(rows)

    def get_frames(self) -> np.ndarray:
        return self._pool[: self._offered]

    def set_frames(self, frames: Any) -> None:
        if len(frames) > len(self._pool):
            self._fill(self._pool[:0], len(frames))
        copy_rows(frames, self._pool)
        self._free = self._free[:0]
        self._offered = len(frames)
