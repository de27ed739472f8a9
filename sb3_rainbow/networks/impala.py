"""Impala's residual CNN (Espeholt et al. 2018), as "Beyond the Rainbow" uses it (Clark et al. 2025)."""

import math

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch.nn.utils import parametrizations

from sb3_rainbow.common import checks
from sb3_rainbow.common.spaces import Channels
from sb3_rainbow.networks.planes import Planes

_STAGE_CHANNELS = (16, 32, 32)
_POOLED_SIDE = 6


def _halving() -> nn.Module:
    return nn.MaxPool2d(kernel_size=3, stride=2, padding=1)


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, spectral_norm: bool) -> None:
        super().__init__()

        def convolution() -> nn.Module:
            layer = nn.Conv2d(channels, channels, 3, padding=1)
            return parametrizations.spectral_norm(layer) if spectral_norm else layer

        self.layers = nn.Sequential(nn.ReLU(), convolution(), nn.ReLU(), convolution())

    def forward(self, maps: th.Tensor) -> th.Tensor:
        return maps + self.layers(maps)


class ImpalaCNN(BaseFeaturesExtractor):
    """Three stages, each of a convolution, a max pool and two residual blocks; then max pools down to at most 6x6.

    On Atari's 84x84, that last pool is the paper's adaptive one to 6x6. Unlike it, this repeats on a GPU and exports.

    :param width: multiplies the stages' 16, 32 and 32 channels
    :param spectral_norm: bound how much each residual convolution can stretch its input
    :param channels: "first" or "last"; by default, read from the shape
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        width: int = 2,
        spectral_norm: bool = True,
        channels: Channels | None = None,
    ) -> None:
        width = checks.whole_number("width", width, 1)
        spectral_norm = checks.switch("spectral_norm", spectral_norm)
        planes = Planes(observation_space, channels)
        depth, *sides = planes.space.shape
        layers: list[nn.Module] = []
        for stage_channels in _STAGE_CHANNELS:
            outputs = width * stage_channels
            layers += [nn.Conv2d(depth, outputs, 3, padding=1), _halving()]
            layers += [ResidualBlock(outputs, spectral_norm), ResidualBlock(outputs, spectral_norm)]
            depth = outputs
            sides = [math.ceil(side / 2) for side in sides]
        while max(sides) > _POOLED_SIDE:
            layers.append(_halving())
            sides = [math.ceil(side / 2) for side in sides]
        super().__init__(observation_space, depth * math.prod(sides))
        self.layers = nn.Sequential(planes, *layers, nn.ReLU(), nn.Flatten())

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.layers(observations)
