"""Plain Q-values, as in DQN (Mnih et al. 2015)."""

import torch as th
from torch.nn import functional as F

from sb3_rainbow.common import checks
from sb3_rainbow.heads.base import Head, Returns


class ScalarHead(Head):
    """One number for each action, under a Huber loss.

    :param huber_delta: errors up to this size are squared, and larger ones count in proportion; None squares all
    """

    outputs_per_action = 1

    def __init__(self, huber_delta: float | None = 1.0) -> None:
        super().__init__()
        self.huber_delta = 1e30 if huber_delta is None else checks.positive_number("huber_delta", huber_delta)

    def distribution(self, outputs: th.Tensor) -> Returns:
        return Returns(outputs, th.ones_like(outputs))

    def mean(self, outputs: th.Tensor) -> th.Tensor:
        return outputs.squeeze(-1)

    def encode(self, returns: Returns) -> th.Tensor:
        return returns.mean()

    def loss(self, outputs: th.Tensor, targets: th.Tensor) -> th.Tensor:
        return F.huber_loss(self.mean(outputs), targets, "none", self.huber_delta)

    def priorities(self, outputs: th.Tensor, targets: th.Tensor, losses: th.Tensor) -> th.Tensor:
        return (self.mean(outputs) - targets).abs()
