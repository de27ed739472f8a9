"""Implicit quantile networks (Dabney, Ostrovski, Silver and Munos 2018)."""

import math
from collections.abc import Callable

import torch as th
from torch import nn

from sb3_rainbow.common import checks
from sb3_rainbow.heads.base import Head, HeadLayer, Returns
from sb3_rainbow.heads.quantile import even_fractions, quantile_loss


class FractionEmbedding(HeadLayer):
    """Runs the network's last layers once for each fraction, on features that the fraction has scaled (equation 4)."""

    frequencies: th.Tensor
    even_fractions: th.Tensor

    def __init__(self, n_features: int, n_cosines: int, n_playing_fractions: int) -> None:
        super().__init__()
        self.linear = nn.Linear(n_cosines, n_features)
        self.register_buffer("frequencies", math.pi * th.arange(n_cosines), persistent=False)
        self.register_buffer("even_fractions", even_fractions(n_playing_fractions)[None], persistent=False)

    def forward(
        self, features: th.Tensor, uniform: th.Tensor | None, last_layers: Callable[[th.Tensor], th.Tensor]
    ) -> th.Tensor:
        """For each row and action: the quantiles, and then the fractions that they belong to."""
        fractions = self.even_fractions if uniform is None else uniform
        embeddings = self.linear(th.cos(fractions.unsqueeze(2) * self.frequencies)).relu()
        scaled = features.unsqueeze(1) * embeddings  # (rows, fractions, features)
        quantiles = last_layers(scaled.flatten(0, 1)).squeeze(2)
        quantiles = quantiles.unflatten(0, (-1, fractions.shape[1])).transpose(1, 2)  # (rows, actions, fractions)
        return th.cat([quantiles, fractions.unsqueeze(1).expand_as(quantiles)], dim=2)


class ImplicitQuantileHead(Head):
    """The network is given a random fraction from 0 to 1, and learns the return's quantile at that fraction.

    :param n_fractions: how many are drawn for each row in training
    :param n_playing_fractions: how many evenly spaced ones stand for the distribution outside training
    :param n_cosines: a fraction is described to the network by this many cosines
    :param kappa: as for :class:`~sb3_rainbow.heads.QuantileHead`
    """

    outputs_per_action = 1

    def __init__(
        self, n_fractions: int = 8, n_playing_fractions: int = 32, n_cosines: int = 64, kappa: float = 1.0
    ) -> None:
        super().__init__()
        self.n_fractions = checks.whole_number("n_fractions", n_fractions, 1)
        self.n_playing_fractions = checks.whole_number("n_playing_fractions", n_playing_fractions, 2)
        self.n_cosines = checks.whole_number("n_cosines", n_cosines, 2)
        self.kappa = checks.number("kappa", kappa, 0)
        self.n_uniform = self.n_fractions

    def make_layer(self, n_features: int) -> HeadLayer:
        return FractionEmbedding(n_features, self.n_cosines, self.n_playing_fractions)

    def distribution(self, outputs: th.Tensor) -> Returns:
        quantiles, _ = outputs.chunk(2, dim=-1)
        return Returns(quantiles, th.full_like(quantiles, 1 / quantiles.shape[-1]))

    def loss(self, outputs: th.Tensor, targets: Returns) -> th.Tensor:
        """Equation 3."""
        quantiles, fractions = outputs.chunk(2, dim=-1)
        return quantile_loss(quantiles, fractions.detach(), targets, self.kappa)
