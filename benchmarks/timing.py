"""The one timer that this project and its peers share. It needs only the standard library."""

import statistics
import time
from collections.abc import Callable


def calls_per_second(call: Callable[[], object], seconds: float = 3.0) -> float:
    """The median of five equal stretches, after a warm-up."""

    def stretch(length: float) -> float:
        calls, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < length or not calls:
            call()
            calls += 1
        return calls / elapsed

    call()
    stretch(seconds / 5)
    return statistics.median(stretch(seconds / 5) for _ in range(5))
