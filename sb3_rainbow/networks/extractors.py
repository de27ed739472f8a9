"""The bodies of the Q-network: for flat observations, for boards and images, and for Dicts."""

import math
from collections.abc import Sequence
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from torch import nn
from torch.nn import functional as F

from sb3_rainbow.common import checks
from sb3_rainbow.common.spaces import Channels, channels_of
from sb3_rainbow.networks.background import WithoutBackground
from sb3_rainbow.networks.planes import Planes, holds_bytes

_NATURE_CNN_MIN_SIDE = 36
_SMALL_BOARD_MAX_SIDE = 12
# The bytes of a board are often small codes, which would vanish if they were divided by 255. Where they are pixels,
# larger inputs do no harm, since a normalised layer follows.
_BOARD_BYTE_GAIN = 64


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
            depth = outputs
            height, width = math.ceil(height / stride), math.ceil(width / stride)
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(depth * height * width, features_dim), nn.ReLU())

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.layers(observations)


class NormalisedCNN(BaseFeaturesExtractor):
    """Three convolutions and a linear layer, each with He's initialisation and a normalised output.

    It first subtracts the mean picture, which RainbowDQN takes from replay before its first update.
    Images of 36x36 and up get the kernels and strides of Mnih et al. 2015, and smaller ones get 3x3 kernels.
    """

    def __init__(self, observation_space: spaces.Box, features_dim: int) -> None:
        super().__init__(observation_space, features_dim)
        depth = observation_space.shape[0]
        if is_large_image(observation_space):
            convolutions = [nn.Conv2d(depth, 32, 8, stride=4), nn.Conv2d(32, 64, 4, stride=2), nn.Conv2d(64, 64, 3)]
        else:
            convolutions = [
                nn.Conv2d(depth, 16, 3, padding=1),
                nn.Conv2d(16, 32, 3, stride=2, padding=1),
                nn.Conv2d(32, 32, 3, stride=2, padding=1),
            ]
        self.layers = nn.Sequential(WithoutBackground(observation_space.shape))
        for convolution in convolutions:
            self.layers.extend([convolution, nn.GroupNorm(1, convolution.out_channels), nn.ReLU(inplace=True)])
        with th.no_grad():
            size = self.layers(th.zeros(1, *observation_space.shape)).numel()
        linear = nn.Linear(size, features_dim)
        self.layers.extend([nn.Flatten(), linear, nn.LayerNorm(features_dim), nn.ReLU(inplace=True)])
        weight_layers: list[Any] = [*convolutions, linear]
        for layer in weight_layers:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.layers(observations)


class ShallowCNN(BaseFeaturesExtractor):
    """One 5x5 convolution. It gives each filter's highest value anywhere, and the whole maps of a few filters.

    What the highest values teach in one place, such as "a car is about to hit me", holds in every place. Whole maps
    of all the filters would let the next layer learn each position by heart instead.
    """

    _FILTERS = 32
    _MAPS = 3
    _GAIN = 4  # The maps' many values would otherwise drown the few highest ones.

    def __init__(self, observation_space: spaces.Box) -> None:
        depth, height, width = observation_space.shape
        super().__init__(observation_space, self._FILTERS + self._MAPS * height * width)
        self.convolution = nn.Conv2d(depth, self._FILTERS, 5, padding=2)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        maps = self.convolution(observations)
        highest = F.adaptive_max_pool2d(maps, 1).flatten(1)
        whole_maps = maps.permute(0, 2, 3, 1)[..., : self._MAPS].flatten(1)
        return th.cat([self._GAIN * highest, whole_maps], dim=1).relu_()


def is_small_board(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Box) or len(space.shape) != 3:
        return False
    return max(space.shape[:2] if channels_of(space) == "last" else space.shape[1:]) <= _SMALL_BOARD_MAX_SIDE


def is_large_image(space: spaces.Space) -> bool:
    return len(space.shape or ()) == 3 and sorted(space.shape or ())[1] >= _NATURE_CNN_MIN_SIDE


class AnySizeCNN(BaseFeaturesExtractor):
    """A body that suits the size of an image or a board. The policies choose ``shallow`` and turn ``normalise`` on.

    :param channels: "first" or "last"; by default, read from the shape
    :param scale: multiplies the input. By default, values from 0 to 255 end up between 0 and 1.
    :param shallow: use :class:`ShallowCNN`, whose ``features_dim`` follows from the board
    :param normalise: use :class:`NormalisedCNN`, in place of SB3's ``NatureCNN`` or, below 36x36, :class:`BoardCNN`.
        Below 36x36, the default scale is then 64 times as large.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        features_dim: int | None = None,
        channels: Channels | None = None,
        scale: float | None = None,
        shallow: bool = False,
        normalise: bool = False,
    ) -> None:
        planes = Planes(observation_space, channels, scale)
        is_large = is_large_image(planes.space)
        if checks.switch("normalise", normalise) and scale is None and holds_bytes(observation_space) and not is_large:
            planes.scale *= _BOARD_BYTE_GAIN
        cnn: BaseFeaturesExtractor
        if checks.switch("shallow", shallow):
            if features_dim is not None:
                raise ValueError("A shallow CNN has no layer of its own for features_dim to size: set net_arch.")
            cnn = ShallowCNN(planes.space)
        else:
            features_dim = features_dim or (512 if is_large else 256)
            if normalise:
                cnn = NormalisedCNN(planes.space, features_dim)
            elif is_large:
                cnn = NatureCNN(planes.space, features_dim, normalized_image=True)
            else:
                cnn = BoardCNN(planes.space, features_dim)
        super().__init__(observation_space, cnn.features_dim)
        self.settings = {
            "features_dim": features_dim,
            "channels": planes.channels,
            "scale": planes.scale,
            "shallow": shallow,
            "normalise": normalise,
        }
        self.planes = planes
        self.cnn = cnn

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.cnn(self.planes(observations))


class DictExtractor(BaseFeaturesExtractor):
    """Joins the entries of a Dict: images through :class:`AnySizeCNN`, and the rest flattened."""

    def __init__(self, observation_space: spaces.Dict, cnn_output_dim: int = 256, normalise: bool = False) -> None:
        if not isinstance(observation_space, spaces.Dict):
            raise ValueError(f"MultiInputPolicy needs a Dict space, not {observation_space}: use MlpPolicy.")
        keys = sorted(observation_space.spaces)
        bodies = [
            AnySizeCNN(part, cnn_output_dim, normalise=normalise) if is_image_space(part) else FlatExtractor(part)
            for part in (observation_space[key] for key in keys)
        ]
        super().__init__(observation_space, sum(body.features_dim for body in bodies))
        self.settings = {"cnn_output_dim": cnn_output_dim, "normalise": normalise}
        self._keys = keys
        self.extractors = nn.ModuleList(bodies)

    def forward(self, observations: dict[str, th.Tensor]) -> th.Tensor:
        pairs = zip(self._keys, self.extractors, strict=True)
        return th.cat([extractor(observations[key]) for key, extractor in pairs], dim=1)
