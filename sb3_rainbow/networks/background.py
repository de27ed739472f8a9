"""Taking the mean picture off a network's input."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

import torch as th
from torch import nn


class WithoutBackground(nn.Module):
    """Subtracts a fixed picture, which is 0 until :func:`fit_backgrounds` sets it.

    Most of a game's picture never changes. Left in, that part drowns a small object such as Pong's ball, and the first
    updates make the network's features all but constant.
    """

    background: th.Tensor

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("background", th.zeros(1, *shape).contiguous(memory_format=th.channels_last))

    def forward(self, pictures: th.Tensor) -> th.Tensor:
        return pictures - self.background


def unfitted_backgrounds(network: nn.Module) -> list[WithoutBackground]:
    layers = [layer for layer in network.modules() if isinstance(layer, WithoutBackground)]
    return [layer for layer in layers if not layer.background.any()]


@th.no_grad()
def fit_backgrounds(layers: Sequence[WithoutBackground], run_network: Callable[[], object]) -> None:
    """Set each layer's background to the mean of the pictures that reach it during ``run_network``."""

    def take_the_mean(layer: WithoutBackground, inputs: tuple[th.Tensor]) -> None:
        layer.background.copy_(inputs[0].mean(dim=0, keepdim=True))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(take_the_mean))
        run_network()
