"""The interface of a target, and what it is given."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch as th

from sb3_rainbow.common.parts import Part
from sb3_rainbow.heads import Head, Returns
from sb3_rainbow.networks import Noise, QNetwork
from sb3_rainbow.policies import RainbowPolicy


class Batch(NamedTuple):
    """``n`` transitions from replay, as the networks take them."""

    inputs: Any
    actions: th.Tensor  # (n,), counted from 0.
    rewards: th.Tensor  # (n, 1), discounted and summed over up to n_steps steps.
    discounts: th.Tensor  # (n, 1), for the value of next_inputs; 0 past a terminal state.
    next_inputs: Any
    next_masks: th.Tensor | None  # (n, actions), True where an action is allowed.
    masks: th.Tensor | None  # The same for the states in which the actions were taken.


class Networks:
    """What a :class:`Target` may ask of the online and target networks.

    Outputs have the shape (n, actions, outputs per action). Each network has fresh noise of its own for each update.
    ``target_head`` reads the target network's outputs. It is ``head`` itself, unless that has parameters.
    """

    def __init__(self, policy: RainbowPolicy, online: QNetwork, online_noise: Noise, target_noise: Noise) -> None:
        self.head = policy.head
        self.target_head = policy.target_head
        self._policy = policy
        self._online = online
        self._online_noise = online_noise
        self._target_noise = target_noise

    def online(self, inputs: Any) -> th.Tensor:
        return self._policy.outputs(self._online, inputs, self._online_noise)

    def target(self, inputs: Any) -> th.Tensor:
        return self._policy.outputs(self._policy.q_net_target, inputs, self._target_noise)

    def preferences(self, outputs: th.Tensor, masks: th.Tensor | None, head: Head | None = None) -> th.Tensor:
        """What actions are ranked by: their mean return, or the model's risk. Masked ones have -inf.

        :param head: the one that reads these outputs; by default, ``head``
        """
        values = self._policy.preferences(outputs, head)
        return values if masks is None else values.masked_fill(~masks, -th.inf)

    def best_actions(self, outputs: th.Tensor, masks: th.Tensor | None, head: Head | None = None) -> th.Tensor:
        return self.preferences(outputs, masks, head).max(dim=1).indices


def of_actions(outputs: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """Each row's outputs for one action: from (n, actions, outputs) to (n, outputs)."""
    n_rows, n_actions, _ = outputs.shape
    first_of_each_row = th.arange(0, n_rows * n_actions, n_actions, device=actions.device)
    return outputs.flatten(0, 1).index_select(0, first_of_each_row + actions)  # Several times as fast as gather.


def backed_up(batch: Batch, next_returns: Returns) -> Returns:
    """The Bellman backup: ``rewards + discounts * next return``."""
    values = th.addcmul(batch.rewards, batch.discounts, next_returns.values)
    return Returns(values, next_returns.probabilities)


class Target(Part, ABC):
    """The rule that gives the returns to train towards.

    It runs without gradients. It may run on another thread, so it must not draw from a global random generator.
    """

    @abstractmethod
    def __call__(self, batch: Batch, networks: Networks) -> Returns:
        """The distribution that each transition's return is trained towards."""

    def reward_margins(self, n_actions: int) -> tuple[float, float]:
        """The most that it takes off a reward, and the most that it adds. A fitted support makes room for these."""
        return 0.0, 0.0
