"""The interface of a head: what a Q-network's outputs mean, and how they are trained."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch import nn


class Returns(NamedTuple):
    """A distribution of returns: ``values`` with ``probabilities``, both of shape (..., points)."""

    values: th.Tensor
    probabilities: th.Tensor

    def mean(self) -> th.Tensor:
        return th.linalg.vecdot(self.values, self.probabilities)


class Evidence(NamedTuple):
    """What a head may adapt itself to: one batch's targets, and the rewards in replay."""

    targets: Returns
    rewards: th.Tensor  # (batch, 1), summed over up to n_steps steps.
    discounts: th.Tensor  # (batch, 1), 0 past a terminal state.
    n_steps: int
    reward_extremes: Callable[[], np.ndarray]  # Gives each stored step's lowest and highest reward: (2, steps).
    reward_margins: tuple[float, float] = (0.0, 0.0)  # The most that the target takes off a reward, and adds to one.


class HeadLayer(nn.Module, ABC):
    """A head's part of the Q-network. It stands before the last hidden layer, and each network has one of its own."""

    @abstractmethod
    def forward(
        self, features: th.Tensor, uniform: th.Tensor | None, last_layers: Callable[[th.Tensor], th.Tensor]
    ) -> th.Tensor:
        """The network's outputs, in shape (rows, actions, any number).

        :param features: (rows, features)
        :param uniform: (rows, head.n_uniform) fresh numbers from 0 to 1 in training, and None outside it
        :param last_layers: from (n, features) to (n, actions, outputs_per_action). It may be called once, on the rows
            or on the same number of variants of each, with each row's variants together.
        """


class Head(nn.Module, ABC):
    """A subclass sets ``outputs_per_action``, and writes :meth:`distribution` and :meth:`loss`.

    Its constructor gets ``n_atoms``, ``v_min`` and ``v_max`` if it names them. Its buffers are saved. Its
    parameters are trained, and have a target copy and an average as the network's do.
    :meth:`distribution`, :meth:`mean` and :meth:`encode` may run on another thread, beside an update.
    """

    outputs_per_action: int
    n_uniform = 0  # How many random numbers its layer gets for each row.

    def make_layer(self, n_features: int) -> HeadLayer | None:
        """A new layer for one Q-network, if this head wants a say there."""
        return None

    @abstractmethod
    def distribution(self, outputs: th.Tensor) -> Returns:
        """What outputs of shape (..., outputs_per_action) stand for. A :class:`HeadLayer` may change that size."""

    def encode(self, returns: Returns) -> Any:
        """The targets that :meth:`loss` gets, with a row for each transition. It runs without gradients.

        :param returns: they may have any number of points
        """
        return returns

    @abstractmethod
    def loss(self, outputs: th.Tensor, targets: Any) -> th.Tensor:
        """Each transition's loss, from the taken action's outputs."""

    def mean(self, outputs: th.Tensor) -> th.Tensor:
        """The Q-values."""
        return self.distribution(outputs).mean()

    def priorities(self, outputs: th.Tensor, targets: Any, losses: th.Tensor) -> th.Tensor:
        """Each transition's priority, which is at least 0."""
        return losses.clamp(min=0)

    def initial_bias(self) -> th.Tensor:
        """Added to each action's outputs in a new or reset output layer."""
        return th.zeros(self.outputs_per_action)

    def adapt(self, evidence: Evidence, output_layers: Sequence[nn.Module]) -> bool:
        """Called now and then between updates. Returns whether it has rewritten the networks' output layers."""
        return False

    def set_range(self, v_min: float | None, v_max: float | None, output_layers: Sequence[nn.Module]) -> bool:
        """Called when ``v_min`` or ``v_max`` changes. Returns whether it has rewritten the output layers."""
        return False

    def logs(self) -> dict[str, float]:
        """Logged under ``train/``."""
        return {}
