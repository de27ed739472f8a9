"""Linear layers, plain and noisy (Fortunato et al. 2018)."""

import math

import torch as th
from torch import nn

from sb3_rainbow.networks.noise import Noise
from sb3_rainbow.networks.products import linear


class Linear(nn.Linear):
    """A plain layer that can stand wherever a noisy one can."""

    def weights(self, noise: Noise | None) -> tuple[th.Tensor, th.Tensor]:
        """The weight and bias for a whole batch, or a stack of them if the noise has several groups."""
        return self.weight, self.bias

    def forward(self, input: th.Tensor, noise: Noise | None = None) -> th.Tensor:
        return linear(input, *self.weights(noise))


class NoisyLinear(Linear):
    """Its weights are ``weight + weight_sigma * outer(noise out, noise in)``, or the means if given no noise.

    :param sigma: the initial sigma, before division by the square root of ``in_features``
    """

    def __init__(self, in_features: int, out_features: int, sigma: float = 0.5) -> None:
        nn.Module.__init__(self)
        self.in_features, self.out_features, self.initial_sigma = in_features, out_features, sigma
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

    def _factors(self, noise: Noise, rows: int, device: th.device) -> tuple[th.Tensor, ...]:
        sizes = self.in_features, self.out_features
        return noise.draw(rows, sum(sizes), device).split_with_sizes(sizes, 1)

    def weights(self, noise: Noise | None) -> tuple[th.Tensor, th.Tensor]:
        weight = self.weight
        if noise is None:
            return weight, self.bias
        noise_in, noise_out = self._factors(noise, noise.groups or 1, weight.device)
        if noise.groups == 1:
            spread, noise_out = noise_out.T * noise_in, noise_out[0]
        else:
            spread = noise_out[:, :, None] * noise_in[:, None]
        return th.addcmul(weight, self.weight_sigma, spread), th.addcmul(self.bias, self.bias_sigma, noise_out)

    def forward(self, input: th.Tensor, noise: Noise | None = None) -> th.Tensor:
        if noise is None or noise.groups:
            return linear(input, *self.weights(noise))
        # The noise factorises, so each row can have its own without its own weight matrix.
        noise_in, noise_out = self._factors(noise, input.shape[0], input.device)
        spread = linear(input * noise_in, self.weight_sigma, self.bias_sigma)
        return linear(input, self.weight, self.bias).addcmul_(spread, noise_out)
