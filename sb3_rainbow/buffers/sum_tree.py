"""A sum tree: draw index ``i`` with probability ``value[i] / total``, in logarithmic time."""

import numpy as np

from sb3_rainbow.common.compiling import kernel, lean_kernel

# Eight float64 children fill one cache line, so ten million leaves cost eight reads a draw.
_FANOUT = 8


@lean_kernel
def all_within(values: np.ndarray, limit: float) -> bool:
    """Whether all lie from 0 to below ``limit``. NaN does not."""
    within = True
    for i in range(len(values)):
        within &= (values[i] >= 0) & (values[i] < limit)
    return within


@lean_kernel
def _set(nodes: np.ndarray, starts: np.ndarray, positions: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(positions)):
        nodes[positions[i]] = values[i]
    count = len(positions)
    for level in range(1, len(starts)):
        parents = 0
        for i in range(count):
            parent = positions[i] // _FANOUT
            if parents and parent == positions[parents - 1]:
                continue
            positions[parents] = parent
            parents += 1
            # Summed afresh, since adding differences would drift.
            children = np.uint64(starts[level - 1] + parent * _FANOUT)
            total = 0.0
            for child in range(_FANOUT):
                total += nodes[children + np.uint64(child)]
            nodes[starts[level] + parent] = total
        count = parents


@kernel
def _fill(nodes: np.ndarray, starts: np.ndarray, first: int, count: int, value: float) -> None:
    _set(nodes, starts, np.arange(first, first + count), np.full(count, value))


@kernel
def _find(nodes: np.ndarray, starts: np.ndarray, masses: np.ndarray, positions: np.ndarray) -> None:
    before = np.zeros(_FANOUT)  # The mass before each child.
    # Level by level over the whole batch, so that the cache misses of different draws overlap.
    for level in range(len(starts) - 2, -1, -1):
        for i in range(len(masses)):
            children = np.uint64(starts[level] + positions[i] * _FANOUT)
            mass = masses[i]
            chosen = 0
            running = 0.0
            for child in range(_FANOUT - 1):  # It counts, since a branch here would be mispredicted.
                running += nodes[children + np.uint64(child)]
                before[child + 1] = running
                chosen += running <= mass
            while chosen and nodes[children + np.uint64(chosen)] == 0:  # Rounding ran past the last full child.
                chosen -= 1
            positions[i] = positions[i] * _FANOUT + chosen
            masses[i] = mass - before[np.uint64(chosen)]


class SumTree:
    """Non-negative values at indices ``0 .. capacity - 1``, all zero at first."""

    def __init__(self, capacity: int) -> None:
        sizes = [-(-capacity // _FANOUT) * _FANOUT]
        while sizes[-1] > _FANOUT:
            sizes.append(-(-sizes[-1] // _FANOUT**2) * _FANOUT)
        self.capacity = capacity
        self._starts = np.cumsum([0, *sizes])  # Leaves first; the last level is the root alone.
        self._nodes = np.zeros(self._starts[-1] + 1)

    @property
    def total(self) -> float:
        return float(self._nodes[-1])

    @property
    def leaves(self) -> np.ndarray:
        """The values, for reading."""
        return self._nodes[: self.capacity]

    def set(self, indices: np.ndarray, values: np.ndarray) -> None:
        positions = np.array(indices, np.int64)
        values = np.ascontiguousarray(values, np.float64)
        if positions.ndim != 1 or positions.shape != values.shape:
            raise ValueError(f"Got indices of shape {positions.shape} and values of shape {values.shape}.")
        if not all_within(positions, self.capacity):
            raise IndexError(f"Indices must lie from 0 to {self.capacity - 1}.")
        if not all_within(values, np.inf):
            raise ValueError("Values must be finite and at least 0.")
        _set(self._nodes, self._starts, positions, values)

    def fill(self, first: int, count: int, value: float) -> None:
        """Give one value to ``count`` indices in a row."""
        if not (0 <= first <= first + count <= self.capacity and 0 <= value < np.inf):
            raise ValueError(f"Cannot give {value} to {count} indices from {first}.")
        _fill(self._nodes, self._starts, first, count, value)

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """The indices that lie at these fractions, from 0 to 1, of the running total."""
        if self.total <= 0:
            raise ValueError("The tree is empty.")
        positions = np.zeros(len(fractions), np.int64)
        _find(self._nodes, self._starts, fractions * self.total, positions)
        return positions
