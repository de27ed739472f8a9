"""Timing a study's variants, so that they can be given equal wall time."""

import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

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


def _one_turn(model: Any) -> float:
    """Steps a second, over whole rounds of collecting and updating."""
    marks: list[tuple[float, int]] = []
    updates = model._n_updates

    def keep_going(*_: Any) -> bool:
        nonlocal updates
        if model._n_updates > updates:
            updates = model._n_updates
            marks.append((time.perf_counter(), model.num_timesteps))
        return len(marks) < 2 or marks[-1][0] - marks[0][0] < _TURN_SECONDS

    model.learn(10**12, keep_going, log_interval=None, reset_num_timesteps=False)
    return (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])


def steps_per_second(variants: Mapping[str, RunSettings], threads: int, device: str) -> dict[str, float]:
    """Variants take turns and keep their median, so that a slow spell of the machine costs none of them."""
    with _thread_limit(threads):
        models = {name: build_model(settings, device) for name, settings in variants.items()}
        turns = [{name: _one_turn(model) for name, model in models.items()} for _ in range(_TURNS)]
    return {name: statistics.median(turn[name] for turn in turns) for name in variants}
