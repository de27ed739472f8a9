"""The host's time for a vector step of the README's lines, which sets the pace on a GPU.

It needs no GPU. Whatever would run on one is replaced by its last result, and boards travel packed, as they do to one.
"""

import functools
from collections.abc import Callable
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
import torch as th

from benchmarks.learning import loop_timer
from benchmarks.timing import Timer, in_turns
from sb3_rainbow import RainbowDQN
from sb3_rainbow.common.trees import arrays_in
from sb3_rainbow.execution.safety import Snapshot

GAMES = 2048
_BUFFER_STEPS = 1100  # Past the buffer's first lap.


def _first_result(function: Callable[..., Any]) -> Callable[..., Any]:
    results = []

    def call(*arguments: Any, **options: Any) -> Any:
        if not results:
            results.append(function(*arguments, **options))
        return results[0]

    return call


@functools.cache
def _pinned_memory(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.empty(shape, dtype)


def _send(*arrays: np.ndarray) -> None:
    """The host's share of a transfer to a GPU is one copy."""
    for array in arrays:
        np.copyto(_pinned_memory(array.shape, array.dtype), array)


def _values_that_avoid_crashes(games: Any) -> th.Tensor:
    """So that games last, as a trained agent's do. This costs little, and the same for every learner."""
    return th.from_numpy(games.action_masks().astype(np.float32))


def _idle_the_device(model: Any, games: Any) -> None:
    mock.patch("sb3_rainbow.common.devices.is_host", lambda device: False).start()
    run, stubs = model.executor.run_graphed, {}

    def replay(function: Callable[..., Any], *arguments: Any) -> Any:
        _send(*(array for array in arrays_in(arguments) if isinstance(array, np.ndarray)))
        if function == model.actor._preferences_of_all:
            return _values_that_avoid_crashes(games)
        return stubs.setdefault(function, _first_result(run))(function, *arguments)

    snapshot = Snapshot(model.policy, [model.learner])
    model.executor.run_graphed = replay
    model.policy.acting_noise = _first_result(model.policy.acting_noise)
    model.rounds._draw_noise = _first_result(model.rounds._draw_noise)
    model.executor.refresh = lambda parts: snapshot.is_stale()


def host_timer() -> Timer:
    """Transitions a second, if the GPU took no time."""
    games = gym.make_vec("Snake-20x20-v0", GAMES)
    model = RainbowDQN("SnakePolicy", games, seed=0, device="cpu", planned_timesteps=10**10).learn(12 * GAMES)
    _idle_the_device(model, games)
    model.learn(_BUFFER_STEPS * GAMES, reset_num_timesteps=False)
    return loop_timer(model, steps=50)


def measure() -> dict[str, object]:
    rate: Any = in_turns({"host": host_timer()})["host"]
    return {"milliseconds_per_vector_step": 1000 * GAMES / rate}
