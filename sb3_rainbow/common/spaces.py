"""The spaces that RainbowDQN reads."""

from typing import Literal

from gymnasium import spaces

Channels = Literal["first", "last"]
_ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
_FEW_CHANNELS = 4
_ALIKE = 1.5  # A board's sides seldom differ by more than this factor.


def require_supported(space: spaces.Space, actions: spaces.Space | None) -> None:
    if not isinstance(actions, spaces.Discrete):
        raise ValueError(
            f"RainbowDQN needs a Discrete action space, not {actions}: "
            "discretise the actions with a wrapper, or use SAC or PPO."
        )
    for part in space.values() if isinstance(space, spaces.Dict) else [space]:
        if not isinstance(part, _ARRAYS):
            raise ValueError(
                f"RainbowDQN cannot read a {type(part).__name__} space{'' if part is space else ' inside a Dict'} "
                f"({part}): turn it into a Box, for instance with gymnasium.wrappers.FlattenObservation."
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
