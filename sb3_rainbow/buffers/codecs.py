"""Observations as rows of bytes: one bit a value where the space is binary, raw bytes elsewhere."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from numba import prange

from sb3_rainbow.common import devices
from sb3_rainbow.common.compiling import lean_kernel, share_of, threaded_kernel, threads_for

_LOW_BITS = np.uint64(0x0101010101010101)
# Multiplying by this gathers the low bit of each of a word's eight bytes in its top byte.
_GATHER = np.uint64(0x0102040810204080)
# Multiplying by this spreads seven bits over the low bits of seven bytes. An eighth would carry.
_SPREAD = np.uint64(0x0002040810204081)


@lean_kernel
def low_bits(word: np.uint64) -> np.uint8:
    """The low bit of each of a word's eight bytes."""
    return np.uint8(((word & _LOW_BITS) * _GATHER) >> np.uint64(56))


@lean_kernel
def _pack(words: np.ndarray, packed: np.ndarray) -> int:
    """Like ``np.packbits``, in the same pass as a check: it returns 1 if a byte is neither 0 nor 1."""
    seen = np.uint64(0)
    for i in range(len(words)):
        seen |= words[i]
        packed[i] = low_bits(words[i])
    return int(seen | _LOW_BITS != _LOW_BITS)


@lean_kernel
def _unpack(packed: np.ndarray, words: np.ndarray) -> None:
    for i in range(len(packed)):
        bits = np.uint64(packed[i])
        first_seven = (bits & np.uint64(127)) * _SPREAD
        eighth = (bits >> np.uint64(7)) << np.uint64(56)
        words[i] = (first_seven | eighth) & _LOW_BITS


@threaded_kernel
def _pack_in_threads(words: np.ndarray, packed: np.ndarray, threads: int) -> int:
    faults = 0
    for part in prange(threads):
        start, stop = share_of(len(words), part, threads)
        faults += _pack(words[start:stop], packed[start:stop])
    return faults


@threaded_kernel
def _unpack_in_threads(packed: np.ndarray, words: np.ndarray, threads: int) -> None:
    for part in prange(threads):
        start, stop = share_of(len(words), part, threads)
        _unpack(packed[start:stop], words[start:stop])


def is_binary(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Box):
        return np.dtype(space.dtype).kind in "biu" and bool(space.low.min() >= 0 and space.high.max() <= 1)
    return isinstance(space, spaces.MultiBinary)


class Packed(NamedTuple):
    """A batch of binary observations at one bit a value, so that an eighth of the bytes travel to a GPU."""

    bits: Any  # (rows, bytes)
    shape: tuple[int, ...]  # Of one observation.


def unpacked(observations: Any) -> Any:
    """Tensors of observations, from what a codec's ``for_transfer`` gave, once that is on the device."""
    if isinstance(observations, dict):
        return {key: unpacked(part) for key, part in observations.items()}
    if not isinstance(observations, Packed):
        return observations
    bits, shape = observations
    places = th.arange(8, dtype=th.uint8, device=bits.device)
    values = (bits.unsqueeze(2) >> places) & 1
    return values.flatten(1)[:, : math.prod(shape)].reshape(-1, *shape)


class ArrayCodec:
    """Encodes batches from one space that is not a Dict."""

    def __init__(self, space: spaces.Space) -> None:
        self.shape: tuple[int, ...] = (1,) if isinstance(space, spaces.Discrete) else space.shape or ()
        self.dtype = np.dtype(space.dtype)
        self.size = math.prod(self.shape)
        self.binary = is_binary(space)
        self.nbytes = -(-self.size // 8) if self.binary else self.size * self.dtype.itemsize

    def encode(self, observations: Any, count: int) -> np.ndarray:
        values = np.asarray(observations)
        is_one_value_each = self.size == 1 and values.size == count
        if values.shape != (count, *self.shape) and not is_one_value_each:
            raise ValueError(f"Got observations of shape {values.shape}, but expected {(count, *self.shape)}.")
        values = values.reshape(count, self.size)
        if self.binary:
            return self._to_bits(values)
        if values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) < values.size:
            raise ValueError("An observation holds NaN or infinity: fix the env that gave it.")
        return np.array(values, self.dtype, order="C").view(np.uint8)

    def _to_bits(self, values: np.ndarray) -> np.ndarray:
        if values.dtype not in (np.uint8, np.int8, np.bool_):
            values = np.where((values == 0) | (values == 1), values, 2).astype(np.uint8)
        if self.size % 8:
            padded = np.zeros((len(values), 8 * self.nbytes), values.dtype)
            padded[:, : self.size] = values
            values = padded
        packed = np.empty((len(values), self.nbytes), np.uint8)
        words = values.ravel().view(np.uint64)
        threads = threads_for(values.nbytes)
        faults = _pack_in_threads(words, packed.ravel(), threads) if threads > 1 else _pack(words, packed.ravel())
        if faults:
            raise ValueError("An observation holds values other than 0 and 1, but its space is binary.")
        return packed

    def decode(self, rows: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(rows)
        if not self.binary:
            return rows.view(self.dtype).reshape(-1, *self.shape)
        words = np.empty(rows.shape, np.uint64)
        threads = threads_for(words.nbytes)
        if threads > 1:
            _unpack_in_threads(rows.ravel(), words.ravel(), threads)
        else:
            _unpack(rows.ravel(), words.ravel())
        values = words.view(np.uint8)[:, : self.size]
        return np.ascontiguousarray(values, self.dtype).reshape(-1, *self.shape)

    def for_transfer(self, rows: np.ndarray, device: th.device) -> np.ndarray | Packed:
        """The observations in the form that is quickest to get onto this device."""
        if self.binary and not devices.is_host(device):
            return Packed(rows, self.shape)
        return self.decode(rows)


class DictCodec:
    """Lays the entries of a Dict space side by side in one row."""

    def __init__(self, space: spaces.Dict) -> None:
        self._parts: dict[str, tuple[ArrayCodec, slice]] = {}
        self.nbytes = 0
        for key in sorted(space.spaces):
            codec = ArrayCodec(space[key])
            self._parts[key] = codec, slice(self.nbytes, self.nbytes + codec.nbytes)
            self.nbytes += codec.nbytes

    def encode(self, observations: Any, count: int) -> np.ndarray:
        parts = [codec.encode(observations[key], count) for key, (codec, _) in self._parts.items()]
        return np.hstack(parts) if len(parts) > 1 else parts[0]

    def decode(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {key: codec.decode(self._own(rows, span)) for key, (codec, span) in self._parts.items()}

    def for_transfer(self, rows: np.ndarray, device: th.device) -> dict[str, Any]:
        return {key: codec.for_transfer(self._own(rows, span), device) for key, (codec, span) in self._parts.items()}

    def _own(self, rows: np.ndarray, span: slice) -> np.ndarray:
        """An entry's bytes, aligned for its dtype."""
        return rows[:, span].copy() if len(self._parts) > 1 else rows


def codec_for(space: spaces.Space) -> ArrayCodec | DictCodec:
    return DictCodec(space) if isinstance(space, spaces.Dict) else ArrayCodec(space)
