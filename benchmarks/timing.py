"""The one timer that this project and its peers share. It needs only the standard library."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping

Timer = Callable[[float], float]  # Works for about that many seconds, and returns the rate.
MISSING = "missing"


def timer(call: Callable[[], object], units_per_call: int = 1) -> Timer:
    def stretch(seconds: float) -> float:
        call()  # Off the clock: another contender has just had the caches and the threads.
        calls, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds or not calls:
            call()
            calls += 1
        return units_per_call * calls / elapsed

    return stretch


def serve(stretch: Timer) -> None:
    """Time a stretch for each line of input, which gives its seconds."""
    for line in sys.stdin:
        print("rate", stretch(float(line)), flush=True)


def in_turns(timers: Mapping[str, Timer | None], seconds: float = 0.25, rounds: int = 11) -> dict[str, float | str]:
    """Each contender's median rate. They take turns, so that a machine whose speed drifts treats them alike."""
    rates: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(1 + rounds):
        for name, stretch in timers.items():
            if stretch is not None:
                time.sleep(0.02)  # Lets the last contender's threads stop spinning.
                rates[name].append(stretch(seconds))
    return {name: statistics.median(each[1:]) if each else MISSING for name, each in rates.items()}
