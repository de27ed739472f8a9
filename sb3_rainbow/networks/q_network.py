"""The Q-network, with its dueling streams (Wang et al. 2016)."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Self

import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from torch import nn

from sb3_rainbow.heads import Head
from sb3_rainbow.networks.layers import NoisyLinear
from sb3_rainbow.networks.noise import NO_NOISE, Noise

_MODELESS = {nn.ModuleList, nn.Sequential, nn.Flatten, nn.Linear, nn.Conv2d, nn.ReLU, NatureCNN}
_MODELESS |= {nn.LayerNorm, nn.GroupNorm}


class QNetwork(nn.Module):
    """The body (a features extractor), hidden layers, then the head's outputs for each action.

    :param net_arch: the hidden layers' widths
    :param layer_norm: normalise the first hidden layer, which keeps inputs of any scale workable
    :param noisy_sigma: None for plain layers. Otherwise the last hidden layer and the output are noisy, as in Rainbow.
    :param separate_streams: the value and the advantages each get a last hidden layer of their own
    """

    def __init__(
        self,
        features_extractor: BaseFeaturesExtractor,
        net_arch: Sequence[int],
        activation_fn: type[nn.Module],
        layer_norm: bool,
        n_actions: int,
        head: Head,
        dueling: bool,
        noisy_sigma: float | None,
        separate_streams: bool = False,
    ) -> None:
        super().__init__()
        self.features_extractor = features_extractor
        self.dueling = dueling
        self.separate_streams = separate_streams and dueling
        self.n_actions = n_actions
        self.outputs_per_action = head.outputs_per_action

        def last_layer(inputs: int, outputs: int) -> nn.Linear:
            return nn.Linear(inputs, outputs) if noisy_sigma is None else NoisyLinear(inputs, outputs, noisy_sigma)

        widths = [features_extractor.features_dim, *net_arch]
        self.head_layer = head.make_layer(widths[-2] if net_arch else widths[0])
        self._first_of_last_layers = 0
        self.layers = nn.ModuleList()
        inputs = features_extractor.features_dim
        for depth, width in enumerate(net_arch):
            is_last = depth == len(net_arch) - 1
            self._first_of_last_layers = len(self.layers)
            units = 2 * width if is_last and self.separate_streams else width
            self.layers.append(last_layer(inputs, units) if is_last else nn.Linear(inputs, units))
            if layer_norm and depth == 0:
                self.layers.append(nn.LayerNorm(units))
            self.layers.append(nn.ReLU(inplace=True) if activation_fn is nn.ReLU else activation_fn())
            inputs = width
        self._n_streams = n_actions + 1 if dueling else n_actions
        self.layers.append(last_layer(inputs, self._n_streams * head.outputs_per_action))

        noisy_layers = [layer for layer in self.layers if isinstance(layer, NoisyLinear)]
        self._noise_sizes = [size for layer in noisy_layers for size in (layer.in_features, layer.out_features)]
        self.noise_size = sum(self._noise_sizes)

    @property
    def output_layer(self) -> Any:
        return self.layers[-1]

    def forward(self, inputs: Any, noise: Noise = NO_NOISE) -> th.Tensor:
        """Shape (rows, actions, outputs). With no noise, noisy layers use their mean weights."""
        layers = list(self.layers)
        features = self.features_extractor(inputs)
        for layer in layers[: self._first_of_last_layers]:
            features = layer(features)
        last_layers = partial(self._through, layers[self._first_of_last_layers :], noise.layers)
        if self.head_layer is None:
            return last_layers(features)
        return self.head_layer(features, noise.uniform, last_layers)

    def _through(self, layers: list[nn.Module], noise: th.Tensor | None, hidden: th.Tensor) -> th.Tensor:
        """:param noise: each draw holds each noisy layer's input noise and output noise in turn"""
        factors = iter(() if noise is None else noise.split_with_sizes(self._noise_sizes, dim=1))
        *hidden_layers, output_layer = layers
        for layer in hidden_layers:
            hidden = layer(hidden, *_noise_for(layer, factors))
        streams = self._streams(hidden, output_layer, _noise_for(output_layer, factors))
        if not self.dueling:
            return streams
        value, advantages = streams.split_with_sizes([1, self.n_actions], dim=1)
        return advantages + (value - advantages.mean(dim=1, keepdim=True))  # Wang et al., equation 9.

    def _streams(self, hidden: th.Tensor, layer: nn.Module, noise: tuple[Any, ...]) -> th.Tensor:
        """Shape (rows, streams, outputs_per_action). With dueling, the value's stream comes before the actions'."""
        shape = -1, self._n_streams, self.outputs_per_action
        if not self.separate_streams:
            return layer(hidden, *noise).view(shape)
        value_units, advantage_units = hidden.chunk(2, dim=1)
        value = layer(value_units, *noise).view(shape)[:, :1]
        advantages = layer(advantage_units, *noise).view(shape)[:, 1:]
        return th.cat([value, advantages], dim=1)

    def ignores_mode(self) -> bool:
        """Whether it holds only layers that are known to act the same in training and evaluation."""
        kinds = {type(module) for module in self.modules()} - _MODELESS
        return all(kind.__module__.startswith("sb3_rainbow.") for kind in kinds)

    def train(self, mode: bool = True) -> Self:
        """Frozen layers stay in evaluation mode, or their running statistics would go on changing."""
        super().train(mode)
        for module in self.features_extractor.modules():
            is_frozen = {parameter.requires_grad for parameter in module.parameters()} == {False}
            if is_frozen:
                module.eval()
        return self


def _noise_for(layer: nn.Module, factors: Iterator[th.Tensor]) -> tuple[Any, ...]:
    """The arguments that a layer takes beside its input."""
    return (next(factors, None), next(factors, None)) if isinstance(layer, NoisyLinear) else ()
