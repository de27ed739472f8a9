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


def descend(optimizer: th.optim.Optimizer, loss: th.Tensor, max_norm: float) -> Any:
    """Step on the clipped gradient, and return its norm before clipping."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for parameter in parameters:
        parameter.grad = None
    loss.backward()
    if not loss.is_cpu:
        norm = th.nn.utils.clip_grad_norm_(parameters, max_norm)
        optimizer.step()
        return norm

    # On a small network, torch's own clipping and step spend most of their time sorting tensors by device.
    parameters = [parameter for parameter in parameters if parameter.grad is not None]
    gradients = [parameter.grad for parameter in parameters]
    flat = th._utils._flatten_dense_tensors(gradients)
    if (size := require_finite("gradient's norm", math.sqrt(flat.dot(flat)))) > max_norm:
        th._foreach_mul_(gradients, max_norm / size)
    if _is_plain_adam(optimizer) and all(states := [optimizer.state.get(parameter) for parameter in parameters]):
        means, squares, steps = ([state[key] for state in states] for key in ("exp_avg", "exp_avg_sq", "step"))  # type: ignore[index]
        group = optimizer.param_groups[0]
        options = {name: group[name] for name in ("lr", "eps", "weight_decay", "amsgrad", "maximize")}
        for step in steps:
            step.numpy()[...] += 1
        with th.no_grad():
            th._fused_adam_(
                parameters,
                gradients,
                means,
                squares,
                [],
                steps,
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                **options,
            )
    else:
        optimizer.step()
    return size


def _is_plain_adam(optimizer: th.optim.Optimizer) -> bool:
    group, *others = optimizer.param_groups
    is_watched = (
        optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks or "step" in vars(optimizer)
    )
    is_plain = (
        type(optimizer) is th.optim.Adam
        and group["fused"]
        and not (group["amsgrad"] or group["decoupled_weight_decay"])
    )
    return bool(is_plain and not others and not is_watched)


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
