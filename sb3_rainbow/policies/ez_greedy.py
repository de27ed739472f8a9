"""The random moves that the default agent makes beside its noisy layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_rainbow.policies.exploration import uniform_actions

_STRETCH = 500  # In steps.
_FRESH, _GREEDY, _HELD = _KINDS = range(3)
_HOLD_EXPONENT = 1.5
_LONGEST_HOLD = 64
_LONGEST_SEARCHING_HOLD = 32
_UPDATES_PER_SIGNAL = 50  # Random moves thin out with the updates, but with no more than this many for each signal.


class EzGreedy:
    """Random actions, often held for a heavy-tailed time: ez-greedy (Dabney, Ostrovski and Barreto 2021).

    A *signal* shows that returns can differ. It is a reward unlike the first one, or a terminal state in a task whose
    every step pays or costs something. Until one has come, all actions look equally good, so noisy layers only make
    the agent jitter on the spot. Every move is random until then. After that, random moves thin out slowly, since the
    first signal may be a trap and not the goal, and since one lucky episode teaches little.

    No one way to explore suits every task, so each game takes turns among three kinds of stretch:

    - It draws each random action afresh, which suits an agent that must fetch a key and open a door.
    - It makes no random moves, once a signal has come, so that it can repeat a long manoeuvre that has worked.
    - It holds each random action, which takes a car up a hill.
    """

    def __init__(self) -> None:
        self.signals: float = 0
        self._updates: float = 0  # Since the first signal.
        self._steps = 0
        self._usual_reward: float | None = None
        self._actions = np.zeros(0, np.int64)
        self._steps_left = np.zeros(0, np.int64)

    @property
    def is_over(self) -> bool:
        """Whether the search for a first signal has ended."""
        return self.signals > 0

    def epsilon(self, search_updates: int) -> float:
        """The chance of starting a random move. With enough signals, it is 1/4 after that many updates."""
        if not self.is_over:
            return 1.0
        if not search_updates:
            return 0.0
        progress = min(self._updates, _UPDATES_PER_SIGNAL * self.signals) / search_updates
        return (1 + progress) ** -2

    def note(self, rewards: np.ndarray, dones: np.ndarray, infos: Sequence[dict[str, Any]]) -> None:
        """Count the signals in one vector step."""
        self.signals += self._count_unusual(rewards)
        ended = dones.nonzero()[0].tolist()
        if self._usual_reward:
            self.signals += sum(not infos[game].get("TimeLimit.truncated") for game in ended)
        if len(dones) == len(self._steps_left):
            self._steps_left[ended] = 0

    def note_replay(self, rewards: np.ndarray) -> None:
        """Take in a loaded buffer, whose signals may be those that were counted already."""
        self.signals = max(self.signals, self._count_unusual(rewards))

    def _count_unusual(self, rewards: np.ndarray) -> int:
        rewards = np.asarray(rewards, np.float32)
        if self._usual_reward is None and rewards.size:
            self._usual_reward = rewards.flat[0].item()
        return int(np.count_nonzero(rewards != self._usual_reward))

    def note_updates(self, updates: int) -> None:
        if self.is_over:
            self._updates += updates

    def stop(self) -> None:
        """For a model that is given trained weights."""
        self.signals = np.inf
        self._updates = np.inf

    def actions(self, allowed: np.ndarray, best: np.ndarray | None = None, epsilon: float = 1.0) -> np.ndarray:
        """An action for each game, counted from 0.

        :param best: the network's actions. Until a signal has come there are none, and every move is random.
        """
        games = len(allowed)
        if len(self._actions) != games:
            self._actions = np.zeros(games, np.int64)
            self._steps_left = np.zeros(games, np.int64)
        is_still_allowed = allowed[np.arange(games), self._actions]
        is_holding = (self._steps_left > 0) & is_still_allowed
        kinds = (self._steps // _STRETCH + np.arange(games)) % len(_KINDS)
        starts = ~is_holding & (np.random.random(games) < epsilon)
        if best is not None:
            starts &= kinds != _GREEDY
        self._steps_left = np.where(is_holding, self._steps_left - 1, 0)
        if starts.any():
            self._actions[starts] = uniform_actions(allowed[starts])
            self._steps_left[starts] = np.where(kinds[starts] == _HELD, self._durations(starts.sum()) - 1, 0)
        self._steps += 1
        return self._actions.copy() if best is None else np.where(is_holding | starts, self._actions, best)

    def _durations(self, count: int) -> np.ndarray:
        """Long holds find more, and short ones disturb less an agent that is already learning."""
        is_short_of_signals = self._updates >= _UPDATES_PER_SIGNAL * self.signals
        if is_short_of_signals:
            return np.random.randint(1, _LONGEST_SEARCHING_HOLD + 1, count)
        return np.minimum(np.random.zipf(_HOLD_EXPONENT, count), _LONGEST_HOLD)
