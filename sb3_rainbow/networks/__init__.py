"""The Q-network, its layers and its bodies."""

from sb3_rainbow.networks.extractors import AnySizeCNN, BoardCNN, DictExtractor, FlatExtractor, ShallowCNN
from sb3_rainbow.networks.layers import NoisyLinear
from sb3_rainbow.networks.q_network import QNetwork

__all__ = ["AnySizeCNN", "BoardCNN", "DictExtractor", "FlatExtractor", "NoisyLinear", "QNetwork", "ShallowCNN"]
