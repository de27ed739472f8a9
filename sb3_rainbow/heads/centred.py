"""A mean that is learned as DQN learns it, with quantiles around it."""

import torch as th

from sb3_rainbow.common import checks
from sb3_rainbow.heads.base import Head, Returns
from sb3_rainbow.heads.quantile import even_fractions, quantile_loss


class CentredHead(Head):
    """Learns the mean return by a squared error, and the return's quantiles as offsets from that mean.

    C51 and plain quantiles get the mean as a by-product, so it is only as fine as their points. This head suits a task
    in which actions differ by far less than returns vary.

    :param n_quantiles: how many points the distribution has
    :param shape_weight: the weight of the quantiles' loss, beside the mean's
    """

    levels: th.Tensor

    def __init__(self, n_quantiles: int = 8, shape_weight: float = 1.0) -> None:
        super().__init__()
        self.n_quantiles = checks.whole_number("n_quantiles", n_quantiles, 2)
        self.shape_weight = checks.positive_number("shape_weight", shape_weight)
        self.outputs_per_action = 1 + self.n_quantiles
        self.register_buffer("levels", even_fractions(self.n_quantiles), persistent=False)

    def mean(self, outputs: th.Tensor) -> th.Tensor:
        return outputs[..., 0]

    def distribution(self, outputs: th.Tensor) -> Returns:
        offsets = outputs[..., 1:]
        # A few quantiles miss rare returns, so they are shifted to have the learned mean.
        shift = self.mean(outputs) - offsets.mean(dim=-1)
        return Returns(offsets + shift[..., None], th.full_like(offsets, 1 / self.n_quantiles))

    def loss(self, outputs: th.Tensor, targets: Returns) -> th.Tensor:
        means = self.mean(outputs)
        mean_loss = (means - targets.mean()).square() / 2
        quantiles = means.detach()[:, None] + outputs[:, 1:]
        shape_loss = quantile_loss(quantiles, self.levels, targets, kappa=0) / self.n_quantiles
        return mean_loss + self.shape_weight * shape_loss

    def priorities(self, outputs: th.Tensor, targets: Returns, losses: th.Tensor) -> th.Tensor:
        return (self.mean(outputs) - targets.mean()).abs()
