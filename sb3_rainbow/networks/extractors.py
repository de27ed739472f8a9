"""The bodies of the Q-network: for flat observations, for boards and images, and for Dicts."""

from collections.abc import Sequence

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from torch import nn
from torch.nn import functional as F

from sb3_rainbow.common import checks
from sb3_rainbow.common.spaces import Channels, channels_of

_NATURE_CNN_MIN_SIDE = 36
_SMALL_BOARD_MAX_SIDE = 12


class FlatExtractor(BaseFeaturesExtractor):
    """Unlike SB3's FlattenExtractor, it knows the size of a MultiDiscrete space of any shape."""

    def __init__(self, observation_space: spaces.Space) -> None:
        super().__init__(observation_space, spaces.flatdim(observation_space))

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return observations.flatten(1)


class BoardCNN(BaseFeaturesExtractor):
    """A small CNN for channels-first boards that are too small for ``NatureCNN``."""

    def __init__(
        self, observation_space: spaces.Box, features_dim: int = 256, channels: Sequence[int] = (16, 32, 32)
    ) -> None:
        super().__init__(observation_space, features_dim)
        depth, height, width = observation_space.shape
        layers: list[nn.Module] = []
        for position, outputs in enumerate(channels):
            stride = 2 if position > 0 and min(height, width) > 6 else 1
            layers += [nn.Conv2d(depth, outputs, 3, stride, padding=1), nn.ReLU()]
            depth, height, width = outputs, -(-height // stride), -(-width // stride)
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(depth * height * width, features_dim), nn.ReLU())

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.layers(observations)


class ShallowCNN(BaseFeaturesExtractor):
    """One 5x5 convolution. It gives each filter's highest value anywhere, and the whole maps of a few filters.

    What the highest values teach in one place, such as "a car is about to hit me", holds in every place. Whole maps
    of all the filters would let the next layer learn each position by heart instead.
    """

    _FILTERS, _MAPS = 32, 3
    _GAIN = 4  # The maps' many values would otherwise drown the few highest ones.

    def __init__(self, observation_space: spaces.Box) -> None:
        depth, height, width = observation_space.shape
        super().__init__(observation_space, self._FILTERS + self._MAPS * height * width)
        self.convolution = nn.Conv2d(depth, self._FILTERS, 5, padding=2)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        maps = self.convolution(observations)
        highest = F.adaptive_max_pool2d(maps, 1).flatten(1)
        return th.cat([self._GAIN * highest, maps.permute(0, 2, 3, 1)[..., : self._MAPS].flatten(1)], dim=1).relu_()


def is_small_board(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Box) or len(space.shape) != 3:
        return False
    return max(space.shape[:2] if channels_of(space) == "last" else space.shape[1:]) <= _SMALL_BOARD_MAX_SIDE


def is_large_image(space: spaces.Space) -> bool:
    return len(space.shape or ()) == 3 and sorted(space.shape or ())[1] >= _NATURE_CNN_MIN_SIDE


class AnySizeCNN(BaseFeaturesExtractor):
    """``NatureCNN`` where it fits (36x36 and up), and :class:`BoardCNN` below that.

    :param channels: "first" or "last"; by default, read from the shape
    :param scale: multiplies the input; by default 1/255 for values from 0 to 255 that SB3 leaves unscaled
    :param shallow: use :class:`ShallowCNN`, whose ``features_dim`` follows from the board
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        features_dim: int | None = None,
        channels: Channels | None = None,
        scale: float | None = None,
        shallow: bool = False,
    ) -> None:
        if not isinstance(observation_space, spaces.Box) or len(observation_space.shape) != 3:
            raise ValueError(
                f"CnnPolicy needs observations with channels, height and width, not {observation_space}: use MlpPolicy."
            )
        is_image, found = is_image_space(observation_space), channels_of(observation_space)
        # SB3 has already moved the channels of its own images to the front, where it could tell them.
        channels = "first" if is_image and found != "last" else channels or found
        if channels not in ("first", "last"):
            raise ValueError(
                f"The channels of the shape {observation_space.shape} could be first or last: say which, with "
                "policy_kwargs={'features_extractor_kwargs': {'channels': 'first'}} or 'last'."
            )
        if scale is None:
            has_pixels = observation_space.low.min() == 0 and (observation_space.high == 255).all()
            scale = 1 / 255 if has_pixels and not is_image else 1.0
        shape = observation_space.shape
        planes = spaces.Box(0, 1, shape if channels == "first" else (shape[2], *shape[:2]))
        cnn: BaseFeaturesExtractor
        if checks.switch("shallow", shallow):
            if features_dim is not None:
                raise ValueError("A shallow CNN has no layer of its own for features_dim to size: set net_arch.")
            cnn = ShallowCNN(planes)
        elif min(planes.shape[1:]) >= _NATURE_CNN_MIN_SIDE:
            cnn = NatureCNN(planes, features_dim := features_dim or 512, normalized_image=True)
        else:
            cnn = BoardCNN(planes, features_dim := features_dim or 256)
        super().__init__(observation_space, cnn.features_dim)
        self.settings = {"features_dim": features_dim, "channels": channels, "scale": scale, "shallow": shallow}
        self.cnn, self._channels, self._scale = cnn, channels, scale

    def forward(self, observations: th.Tensor) -> th.Tensor:
        planes = observations if self._channels == "first" else observations.permute(0, 3, 1, 2)
        planes = planes.contiguous(memory_format=th.channels_last)  # In memory, for speed.
        return self.cnn(planes if self._scale == 1 else planes * self._scale)


class DictExtractor(BaseFeaturesExtractor):
    """Joins the entries of a Dict: images through :class:`AnySizeCNN`, and the rest flattened."""

    def __init__(self, observation_space: spaces.Dict, cnn_output_dim: int = 256) -> None:
        if not isinstance(observation_space, spaces.Dict):
            raise ValueError(f"MultiInputPolicy needs a Dict space, not {observation_space}: use MlpPolicy.")
        keys = sorted(observation_space.spaces)
        parts = [observation_space[key] for key in keys]
        bodies = [AnySizeCNN(part, cnn_output_dim) if is_image_space(part) else FlatExtractor(part) for part in parts]
        super().__init__(observation_space, sum(body.features_dim for body in bodies))
        self._keys, self.extractors = keys, nn.ModuleList(bodies)

    def forward(self, observations: dict[str, th.Tensor]) -> th.Tensor:
        pairs = zip(self._keys, self.extractors, strict=True)
        return th.cat([extractor(observations[key]) for key, extractor in pairs], dim=1)
