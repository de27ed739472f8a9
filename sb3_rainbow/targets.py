"""What each transition's return should be, by the networks' own account of the state that it leads to."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_rainbow.common.parts import Part
from sb3_rainbow.heads import Returns
from sb3_rainbow.networks import Noise, QNetwork
from sb3_rainbow.policies import RainbowPolicy


class Batch(NamedTuple):
    """Transitions from replay, as the networks take them."""

    inputs: Any
    actions: th.Tensor  # (n,), counted from 0.
    rewards: th.Tensor  # (n, 1), discounted and summed over up to n_steps steps.
    discounts: th.Tensor  # (n, 1), for the value of next_inputs; 0 past a terminal state.
    next_inputs: Any
    next_masks: th.Tensor | None  # (n, actions), True where an action is allowed.
    weights: th.Tensor | None  # (n,)
    indices: np.ndarray | None


def batch_of(samples: Any, policy: RainbowPolicy, gamma: float, use_masking: bool) -> Batch:
    """From a buffer's samples. SB3's own have no weights, and no discounts unless they are n-step."""
    discounts, weights = (getattr(samples, name, None) for name in ("discounts", "weights"))
    actions, start = samples.actions.view(-1).long(), int(policy.action_space.start)
    return Batch(
        policy.prepare(samples.observations),
        actions - start if start else actions,
        samples.rewards,
        (1 - samples.dones).mul_(gamma if discounts is None else discounts),
        policy.prepare(samples.next_observations),
        samples.next_masks if use_masking else None,
        None if weights is None else th.as_tensor(weights, dtype=th.float32, device=actions.device).view(-1),
        getattr(samples, "indices", None),
    )


class Networks:
    """Both networks' outputs, in shape (n, actions, outputs per action), under fresh noise at each call.

    :param updates: how many updates the rows are dealt out to, each with noise of its own
    """

    def __init__(self, policy: RainbowPolicy, online: QNetwork, updates: int = 1) -> None:
        self.updates = updates
        self.head, self._policy, self._online = policy.head, policy, online
        self._noise = Noise(updates) if policy.noisy else None

    def online(self, inputs: Any) -> th.Tensor:
        return self._policy.outputs(self._online, inputs, self._noise)

    def target(self, inputs: Any) -> th.Tensor:
        return self._policy.outputs(self._policy.q_net_target, inputs, self._noise)

    def best_actions(self, outputs: th.Tensor, masks: th.Tensor | None) -> th.Tensor:
        values = self._policy.preferences(outputs)
        return (values if masks is None else values.where(masks, -th.inf)).max(dim=1).indices


def of_actions(outputs: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """(n, actions, outputs) -> (n, outputs)"""
    count, each, _ = outputs.shape
    return outputs.flatten(0, 1).index_select(0, th.arange(0, count * each, each, device=actions.device) + actions)


def backed_up(batch: Batch, next_returns: Returns) -> Returns:
    return Returns(th.addcmul(batch.rewards, batch.discounts, next_returns.values), next_returns.probabilities)


class Target(Part, ABC):
    """It runs without gradients, and may run beside a gradient step, so it must not draw from torch's generator."""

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
        return backed_up(batch, networks.head.distribution(of_actions(networks.target(batch.next_inputs), best)))


TARGETS: dict[str, type[Target]] = {"max_q": MaxQ, "double_q": DoubleQ}
