"""Quantile regression (Dabney et al. 2018)."""

import torch as th

from sb3_rainbow.common import checks
from sb3_rainbow.heads.base import Head, Returns


def even_fractions(count: int) -> th.Tensor:
    """The middles of ``count`` equal parts of the range from 0 to 1."""
    return (th.arange(count) + 0.5) / count


def quantile_loss(quantiles: th.Tensor, fractions: th.Tensor, targets: Returns, kappa: float) -> th.Tensor:
    """Each row's quantile Huber loss (equation 10), summed over its quantiles.

    :param fractions: those that the quantiles stand for, for all rows or for each
    """
    # Both are (batch, quantiles, target points).
    estimates, values = th.broadcast_tensors(quantiles[:, :, None], targets.values[:, None, :])
    is_too_high = (values < estimates).float()
    weights = (fractions[..., None] - is_too_high).abs_().mul_(targets.probabilities[:, None])
    errors = th.nn.functional.smooth_l1_loss(estimates, values, reduction="none", beta=kappa)
    return th.linalg.vecdot(errors.flatten(1), weights.flatten(1))


class QuantileHead(Head):
    """Each output is a quantile of the return, so there is no support to fit.

    :param n_atoms: the number of quantiles
    :param kappa: errors up to this size are squared. That smooths the loss, and draws quantiles less than ``kappa``
        apart together; 0 gives the exact quantile loss.
    """

    levels: th.Tensor

    def __init__(self, n_atoms: int = 51, kappa: float = 1.0) -> None:
        super().__init__()
        self.outputs_per_action = n_atoms
        self.kappa = checks.number("kappa", kappa, 0)
        self.register_buffer("levels", even_fractions(n_atoms), persistent=False)

    def distribution(self, outputs: th.Tensor) -> Returns:
        return Returns(outputs, th.full_like(outputs, 1 / self.outputs_per_action))

    def mean(self, outputs: th.Tensor) -> th.Tensor:
        return outputs.mean(dim=-1)

    def loss(self, outputs: th.Tensor, targets: Returns) -> th.Tensor:
        return quantile_loss(outputs, self.levels, targets, self.kappa)
