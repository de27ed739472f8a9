"""Images and boards, as convolutions take them."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_rainbow.common.spaces import Channels, channels_of


def holds_bytes(space: Any) -> bool:
    return bool(space.low.min() == 0 and (space.high == 255).all())


class Planes(nn.Module):
    """Puts the channels first, and scales pixels to run from 0 to 1. ``space`` describes the result.

    :param channels: "first" or "last"; by default, read from the shape
    :param scale: multiplies the input; by default 1/255 for values from 0 to 255 that SB3 leaves unscaled
    """

    def __init__(self, space: spaces.Space, channels: Channels | None = None, scale: float | None = None) -> None:
        super().__init__()
        if not isinstance(space, spaces.Box) or len(space.shape) != 3:
            raise ValueError(
                f"CnnPolicy needs observations with channels, height and width, not {space}: use MlpPolicy."
            )
        is_image = is_image_space(space)
        found = channels_of(space)
        # SB3 has already moved the channels of its own images to the front, where it could tell them.
        self.channels = "first" if is_image and found != "last" else channels or found
        if self.channels not in ("first", "last"):
            raise ValueError(
                f"The channels of the shape {space.shape} could be first or last: say which, with "
                "policy_kwargs={'features_extractor_kwargs': {'channels': 'first'}} or 'last'."
            )
        if scale is None:
            scale = 1 / 255 if holds_bytes(space) and not is_image else 1.0
        self.scale = scale
        shape = space.shape if self.channels == "first" else (space.shape[2], *space.shape[:2])
        self.space = spaces.Box(0, 1, shape)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        planes = observations if self.channels == "first" else observations.permute(0, 3, 1, 2)
        planes = planes.contiguous(memory_format=th.channels_last)  # In memory, for speed.
        return planes if self.scale == 1 else planes * self.scale
