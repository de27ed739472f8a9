"""Setting up an optimiser, changing it in place, and noticing that it has diverged."""

import math
from collections.abc import Iterable
from typing import Any

import torch as th

from sb3_rainbow.common import devices

# These get a fused step by default, which is one kernel for all parameters on a CPU and on a GPU.
_FUSED_BY_DEFAULT = (th.optim.Adam, th.optim.AdamW)
# With capturable=True, these keep their count of steps on a CUDA device.
_CAPTURABLE = (*_FUSED_BY_DEFAULT, th.optim.RMSprop)
# To these, a state of zeros is a fresh start.
_STARTING_AT_ZERO = (*_CAPTURABLE, th.optim.SGD)


def make_optimizer(
    kind: type[th.optim.Optimizer], parameters: list[Any], rate: float, arguments: dict[str, Any]
) -> th.optim.Optimizer:
    """The user's ``arguments`` win over ours, and so does any that cannot go with ours."""
    ours: dict[str, Any] = {"lr": rate}
    if kind is th.optim.Adam:
        ours["eps"] = 1e-5
    if kind in _FUSED_BY_DEFAULT and not (arguments.get("foreach") or arguments.get("differentiable")):
        ours["fused"] = True
    return kind(parameters, **ours | arguments)


def can_be_replayed(optimizer: th.optim.Optimizer, device: th.device) -> bool:
    """Whether its step can read the learning rate from a tensor, without bringing that to the host."""
    if type(optimizer) in _CAPTURABLE and devices.is_cuda(device):
        return True
    return type(optimizer) in _STARTING_AT_ZERO and all(group.get("fused") for group in optimizer.param_groups)


def set_learning_rate(optimizer: th.optim.Optimizer, rate: float, device: th.device, as_tensor: bool) -> None:
    """Also mends the settings of an optimiser whose state was saved on another device.

    :param as_tensor: keep the rate in one tensor. A graph reads its new values, where it would freeze a number.
    """
    for group in optimizer.param_groups:
        if not as_tensor:
            group["lr"] = rate
        elif isinstance(group["lr"], th.Tensor) and group["lr"].device == device:
            group["lr"].fill_(rate)
        else:
            group["lr"] = th.tensor(rate, device=device)
        if type(optimizer) in _CAPTURABLE and group["capturable"] != devices.is_cuda(device):
            _set_capturable(optimizer, group, device)


def _set_capturable(optimizer: th.optim.Optimizer, group: dict[str, Any], device: th.device) -> None:
    group["capturable"] = devices.is_cuda(device)
    for parameter in group["params"]:
        state = optimizer.state.get(parameter)
        if state and group["capturable"]:
            state["step"] = state["step"].to(device)


def forget_optimizer_state(optimizer: th.optim.Optimizer, parameters: Iterable[th.Tensor]) -> None:
    """In place where that is possible, so that graphs and compiled code stay valid."""
    for parameter in parameters:
        if type(optimizer) in _STARTING_AT_ZERO:
            for tensor in optimizer.state.get(parameter, {}).values():
                tensor.zero_()
        else:
            optimizer.state.pop(parameter, None)


def require_finite(name: str, value: float) -> None:
    if not math.isfinite(value):
        raise FloatingPointError(
            f"Training has diverged, and the {name} is {value}: lower the learning rate, or rescale the env's values."
        )


def require_finite_weights(network: th.nn.Module) -> None:
    largest = th.nn.utils.get_total_norm(network.parameters(), math.inf)
    require_finite("largest weight", largest.item())
