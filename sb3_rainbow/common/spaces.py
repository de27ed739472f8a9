"""The spaces that RainbowDQN reads."""

from typing import Any, Literal

import numpy as np
from gymnasium import spaces

Channels = Literal["first", "last"]
_ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
_FEW_CHANNELS = 4
_ALIKE = 1.5  # A board's sides seldom differ by more than this factor.


class FlatTuple(spaces.Box):
    """What ``gymnasium.spaces.flatten`` makes of a Tuple space. It keeps the Tuple, so a policy can read either."""

    def __init__(self, parts: Any) -> None:
        flat: Any = spaces.flatten_space(parts)
        super().__init__(flat.low, flat.high, dtype=flat.dtype)
        self.parts = parts

    def flatten(self, observation: Any) -> np.ndarray:
        """One observation, or a batch as vector envs give it: a tuple of arrays, each with a row for each game."""
        if len(observation) != len(self.parts):
            raise ValueError(f"Got a tuple of {len(observation)} entries, but expected one from {self.parts}.")
        is_batch = np.ndim(observation[0]) > len(self.parts[0].shape or ())
        if is_batch:
            return np.stack([self.flatten(game) for game in zip(*observation, strict=True)])
        return np.asarray(spaces.flatten(self.parts, observation), self.dtype)


def require_supported(space: spaces.Space, actions: spaces.Space | None) -> None:
    if not isinstance(actions, spaces.Discrete):
        raise ValueError(
            f"RainbowDQN needs a Discrete action space, not {actions}: "
            "discretise the actions with a wrapper, or use SAC or PPO."
        )
    parts = [space]
    if isinstance(space, spaces.Dict):
        parts = list(space.values())
    elif isinstance(space, spaces.Tuple):
        parts = list(space)
    for part in parts:
        if not isinstance(part, _ARRAYS):
            place = "" if part is space else f" inside a {type(space).__name__}"
            raise ValueError(
                f"RainbowDQN cannot read a {type(part).__name__} space{place} ({part}): "
                "turn it into a Box, for instance with gymnasium.wrappers.FlattenObservation."
            )


def channels_of(space: spaces.Space) -> Channels | None:
    """Which end of a three-dimensional shape counts channels, or None if it could be either.

    An env can say so itself, with an attribute ``channels`` on its space.
    """
    first, middle, last = space.shape or ()

    def alike(one: int, other: int) -> bool:
        return max(one, other) <= _ALIKE * min(one, other)

    for could_be_first, could_be_last in (
        (getattr(space, "channels", None) == "first", getattr(space, "channels", None) == "last"),
        (middle == last, first == middle),
        (first <= _FEW_CHANNELS, last <= _FEW_CHANNELS),
        (first <= last or alike(middle, last), last <= first or alike(first, middle)),
    ):
        if could_be_first != could_be_last:
            return "first" if could_be_first else "last"
    return None
