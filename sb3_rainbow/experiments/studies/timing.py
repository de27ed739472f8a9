"""Timing a study's variants, so that they can be given equal wall time."""

import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch as th

from sb3_rainbow.experiments.runs.building import build_model
from sb3_rainbow.experiments.runs.settings import RunSettings
from snake_gym.threads import started_numba

_TURNS = 9
_TURN_SECONDS = 1.0


@contextmanager
def _thread_limit(threads: int) -> Iterator[None]:
    """A run's own limits. The env's threads count too: one that waits for a busy core stalls the step."""
    numba = started_numba()
    torch_threads = th.get_num_threads()
    numba_threads = numba.get_num_threads()
    numba.set_num_threads(min(threads, numba_threads))
    th.set_num_threads(threads)
    try:
        yield
    finally:
        numba.set_num_threads(numba_threads)
        th.set_num_threads(torch_threads)


class _Mark(NamedTuple):
    """The moment after a round of updates."""

    seconds: float
    steps: int


def _updates_of(model: Any) -> int:
    return model.n_updates if hasattr(model, "n_updates") else model._n_updates  # SB3 has no public name for it.


def _one_turn(model: Any) -> float:
    """Steps a second, over whole rounds of collecting and updating."""
    marks: list[_Mark] = []
    updates = _updates_of(model)

    def keep_going(*_: Any) -> bool:
        nonlocal updates
        if _updates_of(model) > updates:
            updates = _updates_of(model)
            marks.append(_Mark(time.perf_counter(), model.num_timesteps))
        return len(marks) < 2 or marks[-1].seconds - marks[0].seconds < _TURN_SECONDS

    model.learn(10**12, keep_going, log_interval=None, reset_num_timesteps=False)
    first, last = marks[0], marks[-1]
    return (last.steps - first.steps) / (last.seconds - first.seconds)


def steps_per_second(variants: Mapping[str, RunSettings], threads: int, device: str) -> dict[str, float]:
    """Variants take turns and keep their median, so that a slow spell of the machine costs none of them."""
    with _thread_limit(threads):
        models = {name: build_model(settings, device) for name, settings in variants.items()}
        turns = [{name: _one_turn(model) for name, model in models.items()} for _ in range(_TURNS)]
    return {name: statistics.median(turn[name] for turn in turns) for name in variants}
