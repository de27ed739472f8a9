"""Targets that bootstrap from the best next action."""

from sb3_rainbow.heads import Returns
from sb3_rainbow.targets.base import Batch, Networks, Target, backed_up, of_actions


class MaxQ(Target):
    """The target network picks the next action and values it (Mnih et al. 2015)."""

    def __call__(self, batch: Batch, networks: Networks) -> Returns:
        outputs = networks.target(batch.next_inputs)
        best = networks.best_actions(outputs, batch.next_masks, networks.target_head)
        return backed_up(batch, networks.target_head.distribution(of_actions(outputs, best)))


class DoubleQ(Target):
    """The online network picks the next action, and the target network values it (van Hasselt et al. 2016)."""

    def __call__(self, batch: Batch, networks: Networks) -> Returns:
        best = networks.best_actions(networks.online(batch.next_inputs), batch.next_masks)
        outputs = networks.target(batch.next_inputs)
        return backed_up(batch, networks.target_head.distribution(of_actions(outputs, best)))
