"""Exploring a task that has yet to show that one action differs from another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_rainbow.policies.exploration import uniform_actions


class Search:
    """Random actions, each held for a heavy-tailed time (Dabney, Ostrovski and Barreto 2021).

    While every step has paid the same, the values are flat and noise on them only dithers. Held actions travel.
    """

    def __init__(self, is_over: bool = False) -> None:
        self.is_over = is_over
        self._usual_reward: float | None = None
        self._actions = self._steps_left = np.zeros(0, np.int64)

    def note(self, rewards: np.ndarray, dones: np.ndarray, infos: Sequence[dict[str, Any]]) -> None:
        """It ends at a second reward value, or at a terminal state that cuts off a reward other than 0."""
        self.note_replay(rewards)
        ended = dones.nonzero()[0].tolist()
        if self._usual_reward and not all(infos[game].get("TimeLimit.truncated") for game in ended):
            self.is_over = True
        if len(dones) == len(self._steps_left):
            self._steps_left[ended] = 0

    def note_replay(self, rewards: np.ndarray) -> None:
        rewards = np.asarray(rewards, np.float32)
        if self._usual_reward is None and rewards.size:
            self._usual_reward = rewards.flat[0].item()
        self.is_over |= bool((rewards != self._usual_reward).any())

    def actions(self, allowed: np.ndarray) -> np.ndarray:
        """An action for each game, counted from 0."""
        games = len(allowed)
        if len(self._actions) != games:
            self._actions, self._steps_left = np.zeros((2, games), np.int64)
        due = (self._steps_left == 0) | ~allowed[np.arange(games), self._actions]
        self._actions = np.where(due, uniform_actions(allowed), self._actions)
        self._steps_left = np.where(due, np.random.zipf(2, games), self._steps_left) - 1
        return self._actions
