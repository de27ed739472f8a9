"""C51 (Bellemare, Dabney and Munos 2017)."""

import torch as th

from sb3_rainbow.heads.base import Returns
from sb3_rainbow.heads.support import SupportHead, neighbours

# A GPU adds in an order that changes from run to run. Sums of whole numbers come out the same in any order.
_UNITS_IN_ONE = 2**30


def project(returns: Returns, support: th.Tensor) -> th.Tensor:
    """Share the probability of each return between the two nearest atoms (equation 7). Shape (batch, atoms)."""
    below, upper_share = neighbours(returns.values, support)
    mass = returns.probabilities * _UNITS_IN_ONE
    upper_mass = (mass * upper_share).int()
    lower_mass = mass.int() - upper_mass
    projected = lower_mass.new_zeros(len(below), len(support))
    projected.scatter_add_(1, below, lower_mass)
    projected[:, 1:].scatter_add_(1, below, upper_mass)
    return projected.float() / _UNITS_IN_ONE


class CategoricalHead(SupportHead):
    """Learns the whole distribution of the return."""

    def histogram(self, targets: Returns) -> th.Tensor:
        return project(targets, self.support)
