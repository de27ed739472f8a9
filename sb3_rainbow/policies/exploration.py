"""How an agent that is learning picks its actions."""

import functools
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from sb3_rainbow.common import checks
from sb3_rainbow.common.parts import Part


class Exploration(Part, ABC):
    """Draw from numpy's or torch's global generator, which RainbowDQN seeds and checkpoints."""

    uses_epsilon = True

    @abstractmethod
    def __call__(self, values: np.ndarray, epsilon: float) -> np.ndarray:
        """An action for each game, counted from 0.

        :param values: (games, actions), under each game's own noise if the layers are noisy; -inf where masked
        :param epsilon: the scheduled rate, which goes from ``exploration_initial_eps`` to ``exploration_final_eps``
        """

    def in_play(self, values: np.ndarray, epsilon: float) -> np.ndarray:
        """For ``predict(deterministic=False)``, whose rows are not the training games."""
        return self(values, epsilon)


def uniform_actions(allowed: np.ndarray) -> np.ndarray:
    return (np.random.random(allowed.shape) + allowed).argmax(axis=1)


class Greedy(Exploration):
    """Leaves exploring to the noisy layers."""

    uses_epsilon = False

    def __call__(self, values: np.ndarray, epsilon: float) -> np.ndarray:
        return values.argmax(axis=1)


class EpsilonGreedy(Exploration):
    """Each game flips its own coin."""

    def __call__(self, values: np.ndarray, epsilon: float) -> np.ndarray:
        actions = values.argmax(axis=1)
        explores = np.random.random(len(values)) < epsilon
        if explores.any():
            actions[explores] = uniform_actions(values[explores] > -np.inf)
        return actions


class Softmax(Exploration):
    """Picks in proportion to ``exp(value / temperature)``, so it tries near ties and shuns what is plainly bad.

    :param spread: training games' temperatures run from ``temperature / spread`` to ``temperature * spread``, so that
        some explore while others last long enough to reach the late game
    :param play_temperature: for ``predict``, in place of ``temperature``; 0 plays the best action
    """

    uses_epsilon = False

    def __init__(self, temperature: float = 0.02, spread: float = 1.0, play_temperature: float | None = None) -> None:
        self.temperature = checks.positive_number("temperature", temperature)
        self.spread = checks.number("spread", spread, 1)
        is_stated = play_temperature is not None
        self.play_temperature = checks.number("play_temperature", play_temperature, 0) if is_stated else None

    def __call__(self, values: np.ndarray, epsilon: float) -> np.ndarray:
        return _sample_softmax(values, _spread_temperatures(self.temperature, self.spread, len(values)))

    def in_play(self, values: np.ndarray, epsilon: float) -> np.ndarray:
        temperature = self.temperature if self.play_temperature is None else self.play_temperature
        return _sample_softmax(values, temperature) if temperature else values.argmax(axis=1)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).setdefault("play_temperature", None)  # Pickles from before format 5 lack it.


@functools.lru_cache(maxsize=8)
def _spread_temperatures(temperature: float, spread: float, games: int) -> np.ndarray:
    # Steps of the golden ratio leave any run of games evenly spread, and the first at the middle.
    places = (0.5 + np.arange(games) * (5**0.5 - 1) / 2) % 1
    return (temperature * spread ** (2 * places - 1)).astype(np.float32)


def _sample_softmax(values: np.ndarray, temperatures: np.ndarray | float) -> np.ndarray:
    by_action = np.ascontiguousarray(values.T)  # numpy is far faster along the long axis.
    odds = np.exp((by_action - by_action.max(axis=0)) / temperatures)
    running_total = odds.cumsum(axis=0)
    drawn = np.random.random(len(values)) * running_total[-1]
    return (running_total <= drawn).sum(axis=0)


EXPLORATIONS: dict[str, type[Exploration]] = {"greedy": Greedy, "epsilon_greedy": EpsilonGreedy, "softmax": Softmax}
