"""The Q-network, its layers and its bodies."""

from sb3_rainbow.networks.extractors import (
    AnySizeCNN,
    BoardCNN,
    DictExtractor,
    FlatExtractor,
    NormalisedCNN,
    ShallowCNN,
)
from sb3_rainbow.networks.impala import ImpalaCNN
from sb3_rainbow.networks.layers import NoisyLinear
from sb3_rainbow.networks.noise import NO_NOISE, Noise
from sb3_rainbow.networks.q_network import QNetwork

__all__ = [
    "NO_NOISE",
    "AnySizeCNN",
    "BoardCNN",
    "DictExtractor",
    "FlatExtractor",
    "ImpalaCNN",
    "Noise",
    "NoisyLinear",
    "NormalisedCNN",
    "QNetwork",
    "ShallowCNN",
]
