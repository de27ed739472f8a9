"""The Q-network, with its dueling streams (Wang et al. 2016)."""

from collections.abc import Sequence
from typing import Any, Self

import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from torch import nn

from sb3_rainbow.networks.layers import Linear, NoisyLinear
from sb3_rainbow.networks.noise import Noise
from sb3_rainbow.networks.products import linear

_MODELESS = {nn.ModuleList, nn.Sequential, nn.Flatten, nn.Linear, nn.Conv2d, nn.LayerNorm, nn.ReLU, NatureCNN}


def _is_few(rows: th.Tensor) -> bool:
    return not (th.compiler.is_compiling() or th.jit.is_tracing()) and len(rows) < 32  # A record serves any number.


class QNetwork(nn.Module):
    """The body (a features extractor), hidden layers, then ``outputs_per_action`` numbers for each action.

    :param noisy_sigma: None for plain layers. Otherwise the last hidden layer and the output are noisy,
        as in Rainbow.
    :param layer_norm: normalise the first hidden layer, which keeps inputs of any scale workable
    :param separate_streams: the value and the advantages each get a last hidden layer of their own
    """

    mixture: th.Tensor

    def __init__(
        self,
        features_extractor: BaseFeaturesExtractor,
        net_arch: Sequence[int],
        activation_fn: type[nn.Module],
        layer_norm: bool,
        n_actions: int,
        outputs_per_action: int,
        dueling: bool,
        noisy_sigma: float | None,
        separate_streams: bool = False,
    ) -> None:
        super().__init__()
        self.features_extractor = features_extractor
        self.dueling, self.separate_streams = dueling, separate_streams and dueling
        self.n_actions, self.outputs_per_action = n_actions, outputs_per_action
        self.layers = nn.ModuleList()
        sizes = [features_extractor.features_dim, *net_arch, (n_actions + dueling) * outputs_per_action]
        for depth in range(len(net_arch) + 1):
            side_by_side = 2 if self.separate_streams and depth == len(net_arch) - 1 else 1
            shape = sizes[depth], side_by_side * sizes[depth + 1]
            if noisy_sigma is not None and depth >= len(net_arch) - 1:
                self.layers.append(NoisyLinear(*shape, sigma=noisy_sigma))
            else:
                self.layers.append(Linear(*shape))
            if depth < len(net_arch):
                if layer_norm and depth == 0:
                    self.layers.append(nn.LayerNorm(shape[1]))
                self.layers.append(nn.ReLU(inplace=True) if activation_fn is nn.ReLU else activation_fn())
        mixture = th.cat([th.ones(n_actions, 1), th.eye(n_actions) - 1 / n_actions], dim=1)
        self.register_buffer("mixture", mixture, persistent=False)

    @property
    def output_layer(self) -> Any:
        return self.layers[-1]

    @th.no_grad()
    def follow(self, other: "QNetwork", share: float) -> None:
        """Move this share of the way to the other's weights, and take its running statistics whole."""
        for own, theirs in zip(self.parameters(), other.parameters(), strict=True):
            own.copy_(theirs) if share == 1 else own.lerp_(theirs, share)
        for own_buffer, their_buffer in zip(self.buffers(), other.buffers(), strict=True):
            own_buffer.copy_(their_buffer)

    def ignores_mode(self) -> bool:
        """Whether it holds only layers that are known to act the same in training and evaluation."""
        kinds = {type(module) for module in self.modules()} - _MODELESS
        return all(kind.__module__.startswith("sb3_rainbow.") for kind in kinds)

    def train(self, mode: bool = True) -> Self:
        """Frozen layers stay in evaluation mode, or their running statistics would go on changing."""
        super().train(mode)
        for module in self.features_extractor.modules():
            if {parameter.requires_grad for parameter in module.parameters()} == {False}:
                module.eval()
        return self

    def forward(self, inputs: Any, noise: Noise | None = None) -> th.Tensor:
        """Shape (batch, actions, outputs_per_action). With no ``noise``, noisy layers use their means."""
        hidden = self.features_extractor(inputs)
        *layers, last = self.layers
        for layer in layers:
            hidden = layer(hidden, noise) if isinstance(layer, Linear) else layer(hidden)
        shape = -1, self.n_actions, self.outputs_per_action
        if not self.dueling:
            return last(hidden, noise).view(shape)
        if self.separate_streams:
            value, advantages = (last(half.contiguous(), noise) for half in hidden.chunk(2, dim=1))
            streams = th.cat([value[:, : self.outputs_per_action], advantages[:, self.outputs_per_action :]], dim=1)
            return self.combine_streams(streams).view(shape)
        if (noise is not None and noise.groups is None) or _is_few(hidden):
            return self.combine_streams(last(hidden, noise)).view(shape)
        # The streams combine linearly, so rows that share their weights combine those, once.
        weight, bias = self.output_layer.weights(noise)
        weight = self.combine_streams(weight.flatten(-2)).unflatten(-1, (-1, hidden.shape[1]))
        return linear(hidden, weight, self.combine_streams(bias)).view(shape)

    def combine_streams(self, streams: th.Tensor) -> th.Tensor:
        """V + A - mean(A). The last dimension holds the stream of the value V, and then those of the advantages A."""
        return (self.mixture @ streams.unflatten(-1, (self.n_actions + 1, -1))).flatten(-2)
