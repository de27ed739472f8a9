"""Munchausen targets (Vieillard, Pietquin and Geist 2020)."""

import math

import torch as th

from sb3_rainbow.common import checks
from sb3_rainbow.heads import Returns
from sb3_rainbow.targets.base import Batch, Networks, Target


class Munchausen(Target):
    """Adds the taken action's log-probability to the reward, and bootstraps from a softmax policy with its entropy.

    That widens the gap between the best action's value and the others', by up to ``1 / (1 - scale)``. The other
    actions' Q-values are therefore lower than their returns. An n-step return gets the term for its first action alone.

    :param temperature: of the softmax policy, in units of reward
    :param scale: the weight of the log-probability term, from 0 to 1
    :param floor: that term is clipped from below at this, before it is scaled
    """

    def __init__(self, temperature: float = 0.03, scale: float = 0.9, floor: float = -1.0) -> None:
        self.temperature = checks.positive_number("temperature", temperature)
        self.scale = checks.number("scale", scale, 0, 1)
        self.floor = checks.number("floor", floor, high=0)

    def __call__(self, batch: Batch, networks: Networks) -> Returns:
        """Equation 2."""
        log_policy = self._log_policy(networks, networks.target(batch.inputs), batch.masks)
        of_taken = log_policy.gather(1, batch.actions.unsqueeze(1))
        rewards = batch.rewards + self.scale * (self.temperature * of_taken).clamp(min=self.floor)

        # A mixture of every action's distribution, which any head can learn from.
        next_outputs = networks.target(batch.next_inputs)
        next_log_policy = self._log_policy(networks, next_outputs, batch.next_masks).unsqueeze(2)
        values, probabilities = networks.target_head.distribution(next_outputs)
        soft_values = values - self.temperature * next_log_policy.nan_to_num(neginf=0.0)  # Masked ones have no mass.
        masses = next_log_policy.exp() * probabilities
        return Returns(rewards + batch.discounts * soft_values.flatten(1), masses.flatten(1))

    def _log_policy(self, networks: Networks, outputs: th.Tensor, masks: th.Tensor | None) -> th.Tensor:
        return (networks.preferences(outputs, masks, networks.target_head) / self.temperature).log_softmax(dim=1)

    def reward_margins(self, n_actions: int) -> tuple[float, float]:
        return -self.scale * self.floor, self.temperature * math.log(n_actions)
