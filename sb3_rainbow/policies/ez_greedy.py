"""Exploring a task that has yet to show that one action differs from another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_rainbow.policies.exploration import uniform_actions


class EzGreedy:
    """Random actions, each held for a heavy-tailed time: ez-greedy (Dabney, Ostrovski and Barreto 2021) at epsilon 1.

    Until the agent has seen two different rewards, all actions look equally good, so noisy layers only make it jitter
    on the spot. Holding an action takes it somewhere new.
    """

    def __init__(self, is_over: bool = False) -> None:
        self.is_over = is_over
        self._usual_reward: float | None = None
        self._actions = np.zeros(0, np.int64)
        self._steps_left = np.zeros(0, np.int64)

    def note(self, rewards: np.ndarray, dones: np.ndarray, infos: Sequence[dict[str, Any]]) -> None:
        """It ends at a second reward value, or at a terminal state that cuts off a reward other than 0."""
        self.note_replay(rewards)
        ended = dones.nonzero()[0].tolist()
        has_terminal_state = not all(infos[game].get("TimeLimit.truncated") for game in ended)
        if self._usual_reward and has_terminal_state:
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
            self._actions = np.zeros(games, np.int64)
            self._steps_left = np.zeros(games, np.int64)
        is_still_allowed = allowed[np.arange(games), self._actions]
        needs_new_action = (self._steps_left == 0) | ~is_still_allowed
        self._actions = np.where(needs_new_action, uniform_actions(allowed), self._actions)
        self._steps_left = np.where(needs_new_action, np.random.zipf(2, games), self._steps_left) - 1
        return self._actions
