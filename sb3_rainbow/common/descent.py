"""The optimiser, and one gradient step."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch as th


def make_optimizer(
    kind: type[th.optim.Optimizer], parameters: list[Any], rate: float, arguments: dict[str, Any]
) -> th.optim.Optimizer:
    """The user's ``arguments`` win over ours, and so does any that cannot go with ours."""
    ours: dict[str, Any] = {"lr": rate}
    if kind is th.optim.Adam:
        ours |= {"eps": 1e-5} | ({} if arguments.get("foreach") or arguments.get("differentiable") else {"fused": True})
    return kind(parameters, **ours | arguments)


def descend(optimizer: th.optim.Optimizer, loss: th.Tensor, max_norm: float) -> th.Tensor:
    """Step on the clipped gradient, and return its norm before clipping."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for parameter in parameters:
        parameter.grad = None
    loss.backward()
    norm = th.nn.utils.get_total_norm([each.grad for each in parameters if each.grad is not None])
    if not norm.is_cpu or require_finite("gradient's norm", norm.item()) > max_norm:  # Asking a GPU would stall it.
        th.nn.utils.clip_grads_with_norm_(parameters, max_norm, norm)
    optimizer.step()
    return norm


def require_finite(name: str, value: float) -> float:
    if not math.isfinite(value):
        raise FloatingPointError(
            f"Training has diverged, and the {name} is {value}: lower the learning rate, or rescale the env's values."
        )
    return value


def require_finite_weights(network: th.nn.Module) -> None:
    require_finite("largest weight", float(th.nn.utils.get_total_norm(network.parameters(), math.inf).detach()))


def compiled_for_cuda(function: Callable[..., Any]) -> Callable[..., Any]:
    """Its kernels are fused and replayed as a CUDA graph. The compiler is slow to load, so it waits for a call."""
    compiled = functools.cache(lambda: th.compile(function, mode="reduce-overhead"))

    def call(*arguments: Any) -> Any:
        th.compiler.cudagraph_mark_step_begin()
        return tuple(each.clone() for each in compiled()(*arguments))  # The next replay overwrites its outputs.

    return call


def forget_optimizer_state(optimizer: th.optim.Optimizer, parameters: Iterable[th.Tensor]) -> None:
    for parameter in parameters:
        optimizer.state.pop(parameter, None)
