"""C51 (Bellemare, Dabney and Munos 2017)."""

import torch as th

from sb3_rainbow.heads.base import Returns
from sb3_rainbow.heads.support import SupportHead, neighbours


def project(returns: Returns, support: th.Tensor) -> th.Tensor:
    """Share the probability of each return between the two nearest atoms. Shape (batch, atoms)."""
    below, upper_share = neighbours(returns.values, support)
    upper_mass = returns.probabilities * upper_share
    lower_mass = returns.probabilities - upper_mass
    if not support.is_cpu:  # There, scatter_add_ sums in an order that changes from run to run.
        gaps = (below + upper_share)[:, :, None] - th.arange(len(support), device=support.device)
        return ((1 - gaps.abs()).clamp(min=0) * returns.probabilities[:, :, None]).sum(dim=1)
    projected = upper_mass.new_zeros(len(below), len(support)).scatter_add_(1, below, lower_mass)
    projected[:, 1:].scatter_add_(1, below, upper_mass)
    return projected


class CategoricalHead(SupportHead):
    """Learns the whole distribution of the return."""

    def histogram(self, targets: Returns) -> th.Tensor:
        return project(targets, self.support)
