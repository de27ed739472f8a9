"""The noisy linear layer (Fortunato et al. 2018)."""

import math

import torch as th
from torch import nn
from torch.nn import functional as F

_MAX_MATRICES = 8
_MIN_ROWS_FOR_A_MATRIX = 32


class NoisyLinear(nn.Linear):
    """A linear layer whose weights are ``weight + weight_sigma * outer(noise out, noise in)`` (equations 9 to 11).

    The caller passes the noise in. ``module.training`` could not switch it on, since SB3 acts in evaluation mode.

    :param sigma: the initial sigma, before division by the square root of ``in_features``
    """

    def __init__(self, in_features: int, out_features: int, sigma: float = 0.5) -> None:
        nn.Module.__init__(self)
        self.in_features = in_features
        self.out_features = out_features
        self.initial_sigma = sigma
        self.weight = nn.Parameter(th.empty(out_features, in_features))
        self.weight_sigma = nn.Parameter(th.empty(out_features, in_features))
        self.bias = nn.Parameter(th.empty(out_features))
        self.bias_sigma = nn.Parameter(th.empty(out_features))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.in_features)
        for mean, sigma in ((self.weight, self.weight_sigma), (self.bias, self.bias_sigma)):
            nn.init.uniform_(mean, -bound, bound)
            nn.init.constant_(sigma, self.initial_sigma * bound)

    def forward(
        self, input: th.Tensor, noise_in: th.Tensor | None = None, noise_out: th.Tensor | None = None
    ) -> th.Tensor:
        """With no noise, the layer uses its mean weights. Otherwise the rows are shared out among the draws, in order.

        :param input: (rows, in_features)
        :param noise_in: (draws, in_features)
        :param noise_out: (draws, out_features)
        """
        if noise_in is None or noise_out is None:
            return F.linear(input, self.weight, self.bias)
        draws = noise_in.shape[0]
        rows_per_draw = input.shape[0] // draws
        is_worth_matrices = draws <= _MAX_MATRICES and rows_per_draw >= _MIN_ROWS_FOR_A_MATRIX
        if not is_worth_matrices:
            # The noise factorises, so a draw needs no weight matrix of its own.
            if rows_per_draw > 1:
                noise_in = noise_in.repeat_interleave(rows_per_draw, dim=0)
                noise_out = noise_out.repeat_interleave(rows_per_draw, dim=0)
            spread = F.linear(input * noise_in, self.weight_sigma, self.bias_sigma)
            return F.linear(input, self.weight, self.bias).addcmul_(spread, noise_out)
        if draws == 1:
            weight = th.addcmul(self.weight, self.weight_sigma, noise_out.T * noise_in)
            return F.linear(input, weight, th.addcmul(self.bias, self.bias_sigma, noise_out[0]))
        # The same for several draws at once.
        weights = th.addcmul(self.weight, self.weight_sigma, noise_out.unsqueeze(2) * noise_in.unsqueeze(1))
        biases = th.addcmul(self.bias, self.bias_sigma, noise_out.unsqueeze(1))
        rows_by_draw = input.reshape(draws, -1, self.in_features)
        return th.baddbmm(biases, rows_by_draw, weights.mT).flatten(0, 1)
