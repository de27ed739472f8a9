"""The env's arguments, checked once."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

import numpy as np

from snake_gym import observations
from snake_gym.checks import number, one_of, switch, whole_number
from snake_gym.constants import MAX_SIDE, MIN_SIDE
from snake_gym.game import Rules

MAX_COUNT = 2**63 - 1  # Kernels count steps in 64 bits.
Size = int | Sequence[int]  # A square's side, or (height, width).


@dataclass
class SnakeConfig:
    """The arguments that the single and the vector env share.

    :param height: in cells, from 4 to 128
    :param width: likewise
    :param observation: "board" (7, height, width), "planes" (5, height, width), "window" (2, side, side) or
        "features" (11,)
    :param view_radius: how many cells "window" reaches from the head, so that its side is twice this plus one
    :param actions: "relative" for left, straight and right, or "absolute" for up, right, down and left
    :param starvation_steps: steps without food that end a game; None for twice the board's cells
    :param starvation_kills: whether starving is a death, and not a truncation
    :param food_reward: paid for each food
    :param death_reward: paid for a death
    :param step_reward: added on every step
    :param win_reward: added to the food that fills the board
    """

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
    def from_arguments(cls, arguments: dict[str, Any]) -> SnakeConfig:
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
            self.starvation_steps = whole_number("starvation_steps", self.starvation_steps, 1, MAX_COUNT)
        switch("starvation_kills", self.starvation_kills)
        for name in ("food_reward", "death_reward", "step_reward", "win_reward"):
            number(name, getattr(self, name))

    def parse_sizes(self, sizes: Sequence[Size]) -> np.ndarray:
        """Boards that fit inside this one, as heights and widths in shape (n, 2)."""
        if not isinstance(sizes, Sequence | np.ndarray) or isinstance(sizes, str) or not len(sizes):
            raise ValueError(f"sizes={sizes!r} is not allowed: list some boards, such as [6, 8, (10, 12)].")
        parsed = []
        for size in sizes:
            sides: Any = (size, size) if np.ndim(size) == 0 else size
            if len(sides) != 2 or not all(isinstance(side, Integral) for side in sides):
                raise ValueError(f"The size {size!r} is not allowed: use a side, or (height, width), as integers.")
            height = whole_number("A board's height", sides[0], MIN_SIDE, self.height)
            width = whole_number("A board's width", sides[1], MIN_SIDE, self.width)
            parsed.append((height, width))
        return np.array(parsed)

    def rules(self, max_episode_steps: int) -> Rules:
        return Rules(
            absolute_actions=self.actions == "absolute",
            starvation_steps=self.starvation_steps or 0,
            starvation_kills=bool(self.starvation_kills),
            max_episode_steps=max_episode_steps,
            food_reward=float(self.food_reward),
            death_reward=float(self.death_reward),
            step_reward=float(self.step_reward),
            win_reward=float(self.win_reward),
        )
