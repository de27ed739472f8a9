"""Schedules that follow a run across resumes and repeated ``learn()`` calls."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Ramp:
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


@dataclass(frozen=True)
class HoldThenDecay:
    """An SB3 schedule: ``peak`` for the first half of the run, then linearly down to a fiftieth of it."""

    peak: float

    def __call__(self, progress_remaining: float) -> float:
        return self.peak * min(1.0, max(2 * progress_remaining, 0.02))
