"""A network with the interface of the ``q_net`` of SB3's DQN."""

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_rainbow.heads import Head
from sb3_rainbow.networks import QNetwork
from sb3_rainbow.policies.base import RainbowPolicy


class QValues(nn.Module):
    """Takes a batch of observations as tensors, and gives Q-values of shape (rows, actions) with no noise.

    :param network: one of the policy's networks
    :param head: the one that reads its outputs
    """

    def __init__(self, policy: RainbowPolicy, network: QNetwork, head: Head) -> None:
        super().__init__()
        self.network = network
        self.head = head
        self._prepare = policy.prepare
        self._outputs = policy.outputs

    @property
    def features_extractor(self) -> nn.Module:
        return self.network.features_extractor

    def forward(self, observations: PyTorchObs) -> th.Tensor:
        return self.head.mean(self._outputs(self.network, self._prepare(observations)))
