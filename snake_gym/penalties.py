"""A penalty for dying that grows as the agent learns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from snake_gym.checks import number, whole_number
from snake_gym.constants import Outcome
from snake_gym.wrappers import Step, TrainingWrapper, final_info


class DeathPenalty(TrainingWrapper):
    """Takes more off each death, on top of the env's ``death_reward``. It teaches caution, but no strategy.

    A heavy penalty from the start teaches a new agent to circle on the spot, and a light one leaves it reckless.

    :param schedule: (transitions, penalty) points, joined by straight lines and level beyond both ends
    """

    _carried = ("_steps",)

    def __init__(self, env: VectorEnv, schedule: Sequence[tuple[int, float]]) -> None:
        super().__init__(env)
        try:
            self.schedule = [
                (whole_number("transitions", transitions, 0), number("penalty", penalty, 0))
                for transitions, penalty in schedule
            ]
        except TypeError:
            self.schedule = []
        gaps = np.diff([transitions for transitions, _ in self.schedule])
        if not self.schedule or (gaps <= 0).any():
            raise ValueError(
                f"schedule={schedule!r} is not allowed: list (transitions, penalty) points in order, "
                "such as [(0, 0), (1_000_000, 10)]."
            )
        self._steps = 0

    @property
    def penalty(self) -> float:
        """What a death on the next step costs."""
        transitions, penalties = zip(*self.schedule, strict=True)
        return float(np.interp(self._steps, transitions, penalties))

    def step(self, actions: Any) -> Step:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        if terminated.any():
            died = terminated & (final_info(info)["outcome"] != Outcome.WON)
            rewards = rewards - self.penalty * died
        self._steps += self.num_envs
        return observations, rewards, terminated, truncated, info
