"""torch's fused Adam kernels, spelt out. The compiler cannot see into those, and fuses these by itself."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch as th


def _adam(
    parameters: list[th.Tensor],
    gradients: list[th.Tensor],
    means: list[th.Tensor],
    squares: list[th.Tensor],
    _largest_squares: list[th.Tensor],
    steps: list[th.Tensor],
    *,
    lr: th.Tensor,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    decouples_decay: bool,
    **_: Any,
) -> None:
    """Algorithm 1 of Kingma and Ba 2015. The optimiser has already counted this step."""
    # For all parameters at once, and by exp. Otherwise the compiler works out these powers again for each weight.
    counts = th.stack(steps)
    step_sizes = lr / (1 - th.exp(counts * _log(beta1)))
    corrections = (1 - th.exp(counts * _log(beta2))).rsqrt()
    for place, (parameter, gradient) in enumerate(zip(parameters, gradients, strict=True)):
        if weight_decay and decouples_decay:
            parameter.mul_(1 - lr * weight_decay)
        elif weight_decay:
            gradient = gradient + weight_decay * parameter
        mean = means[place].lerp_(gradient, 1 - beta1)
        square = squares[place].lerp_(gradient * gradient, 1 - beta2)
        parameter.sub_(step_sizes[place] * mean / (square.sqrt() * corrections[place] + eps))


def _log(beta: float) -> float:
    return math.log(beta) if beta else -math.inf


def can_be_traced(optimizer: th.optim.Optimizer) -> bool:
    if type(optimizer) not in (th.optim.Adam, th.optim.AdamW):
        return False
    return all(group["fused"] and not (group["amsgrad"] or group["maximize"]) for group in optimizer.param_groups)


def decompositions() -> dict[Any, Callable[..., None]]:
    return {
        th.ops.aten._fused_adam_.tensor_lr: partial(_adam, decouples_decay=False),
        th.ops.aten._fused_adamw_.tensor_lr: partial(_adam, decouples_decay=True),
    }
