"""What each transition's return should be, by the networks' own account of the state that it leads to."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch as th

from sb3_rainbow.common.parts import Part
from sb3_rainbow.heads import Returns
from sb3_rainbow.networks import QNetwork
from sb3_rainbow.policies import RainbowPolicy


class Batch(NamedTuple):
    """``n`` transitions from replay, as the networks take them."""

    inputs: Any
    actions: th.Tensor  # (n,), counted from 0.
    rewards: th.Tensor  # (n, 1), discounted and summed over up to n_steps steps.
    discounts: th.Tensor  # (n, 1), for the value of next_inputs; 0 past a terminal state.
    next_inputs: Any
    next_masks: th.Tensor | None  # (n, actions), True where an action is allowed.


class Networks:
    """What a :class:`Target` may ask of the online and target networks.

    Outputs have the shape (n, actions, outputs per action). Each network has fresh noise of its own for each update.
    """

    def __init__(
        self, policy: RainbowPolicy, online: QNetwork, online_noise: th.Tensor | None, target_noise: th.Tensor | None
    ) -> None:
        self.head = policy.head
        self._policy = policy
        self._online = online
        self._online_noise = online_noise
        self._target_noise = target_noise

    def online(self, inputs: Any) -> th.Tensor:
        return self._policy.outputs(self._online, inputs, self._online_noise)

    def target(self, inputs: Any) -> th.Tensor:
        return self._policy.outputs(self._policy.q_net_target, inputs, self._target_noise)

    def best_actions(self, outputs: th.Tensor, masks: th.Tensor | None) -> th.Tensor:
        """The allowed action that ranks first, by its mean return or by the model's risk."""
        values = self._policy.preferences(outputs)
        if masks is not None:
            values = values.masked_fill(~masks, -th.inf)
        return values.max(dim=1).indices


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


class MaxQ(Target):
    """The target network picks the next action and values it (Mnih et al. 2015)."""

    def __call__(self, batch: Batch, networks: Networks) -> Returns:
        outputs = networks.target(batch.next_inputs)
        best = networks.best_actions(outputs, batch.next_masks)
        return backed_up(batch, networks.head.distribution(of_actions(outputs, best)))


class DoubleQ(Target):
    """The online network picks the next action, and the target network values it (van Hasselt et al. 2016)."""

    def __call__(self, batch: Batch, networks: Networks) -> Returns:
        best = networks.best_actions(networks.online(batch.next_inputs), batch.next_masks)
        outputs = networks.target(batch.next_inputs)
        return backed_up(batch, networks.head.distribution(of_actions(outputs, best)))


TARGETS: dict[str, type[Target]] = {"max_q": MaxQ, "double_q": DoubleQ}
