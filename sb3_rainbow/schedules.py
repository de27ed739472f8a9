"""Schedules that follow a run across resumes and repeated ``learn()`` calls."""

from typing import NamedTuple


class Ramp(NamedTuple):
    """Progress that rises linearly with a counter, from ``base`` at ``start`` to 1 at ``end``."""

    start: int = 0
    end: int = 0
    base: float = 0.0

    def at(self, count: int) -> float:
        if count <= self.start:
            return self.base
        if count >= self.end:
            return 1.0
        return self.base + (1 - self.base) * (count - self.start) / (self.end - self.start)

    def ending_at(self, end: int, now: int) -> "Ramp":
        """The same progress now, with a new end: so it never falls."""
        return Ramp(now, end, self.at(now))


class HoldThenDecay:
    """An SB3 schedule: ``peak`` for the first half of the run, then linearly down to a fiftieth of it."""

    def __init__(self, peak: float) -> None:
        self.peak = peak

    def __call__(self, progress_remaining: float) -> float:
        return self.peak * min(1.0, max(2 * progress_remaining, 0.02))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HoldThenDecay) and other.peak == self.peak

    def __hash__(self) -> int:
        return hash(self.peak)

    def __repr__(self) -> str:
        return f"HoldThenDecay({self.peak})"
