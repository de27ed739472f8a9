"""The env's arguments, checked once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from snake_gym import observations
from snake_gym.constants import MAX_SIDE, MIN_SIDE
from snake_gym.game import Rules

MAX_COUNT = 2**63 - 1


def whole_number(name: str, value: Any, low: int, high: int = MAX_COUNT) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        span = f"of at least {low}" if high == MAX_COUNT else f"from {low} to {high}"
        raise ValueError(f"{name}={value!r} is not allowed: use a whole number {span}.")
    return int(value)


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name}={value!r} is not allowed: use True or False.")
    return bool(value)


def one_of(name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{name}={value!r} is unknown: use one of {', '.join(map(repr, choices))}.")


@dataclass
class SnakeConfig:
    """The arguments that the single and the vector env share. docs/environment.md explains each."""

    height: int = 20
    width: int = 20
    observation: str = "board"
    view_radius: int = 5
    actions: str = "relative"
    starvation_steps: int | None = None
    starvation_kills: bool = False
    food_reward: float = 1.0
    death_reward: float = -1.0
    step_reward: float = 0.0
    win_reward: float = 0.0

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> "SnakeConfig":
        known = [field.name for field in fields(cls)]
        for name in arguments:
            if name not in known:
                raise TypeError(f"Snake has no argument {name!r}. It takes: {', '.join(known)}.")
        return cls(**arguments)

    def __post_init__(self) -> None:
        self.height = whole_number("height", self.height, MIN_SIDE, MAX_SIDE)
        self.width = whole_number("width", self.width, MIN_SIDE, MAX_SIDE)
        self.view_radius = whole_number("view_radius", self.view_radius, 1, MAX_SIDE)
        one_of("observation", self.observation, observations.NAMES)
        one_of("actions", self.actions, ("relative", "absolute"))
        if self.observation == "window" and self.actions == "absolute":
            raise ValueError(
                "observation='window' hides the heading, so actions='absolute' cannot be played from it: "
                "use actions='relative' or another observation."
            )
        if self.starvation_steps is not None:
            self.starvation_steps = whole_number("starvation_steps", self.starvation_steps, 1)
        switch("starvation_kills", self.starvation_kills)
        for name in ("food_reward", "death_reward", "step_reward", "win_reward"):
            reward = getattr(self, name)
            if not isinstance(reward, Real) or not math.isfinite(reward):
                raise ValueError(f"{name}={reward!r} is not allowed: use a finite number.")

    def rules(self, max_episode_steps: int) -> Rules:
        return Rules(
            absolute_actions=self.actions == "absolute",
            starvation_steps=self.starvation_steps or 2 * self.height * self.width,
            starvation_kills=bool(self.starvation_kills),
            max_episode_steps=max_episode_steps,
            food_reward=float(self.food_reward),
            death_reward=float(self.death_reward),
            step_reward=float(self.step_reward),
            win_reward=float(self.win_reward),
        )
