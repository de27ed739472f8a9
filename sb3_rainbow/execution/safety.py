"""When a CUDA graph gives the same result as running the code, and when it has gone stale."""

from collections.abc import Iterable
from typing import Any

import torch as th
from torch import nn

from sb3_rainbow.common import optimizers
from sb3_rainbow.policies import RainbowPolicy

# Classes from these modules compute from tensors and from fixed attributes alone.
_KNOWN_MODULES = ("sb3_rainbow.", "torch.nn.", "stable_baselines3.common.torch_layers")
_PLAIN_VALUES = (bool, int, float, str, tuple)


def can_be_captured(policy: RainbowPolicy, parts: Iterable[object]) -> bool:
    """Whether no code would run that might read or change Python state, which a graph would freeze in silence.

    :param parts: the other objects whose code runs, such as the target and the risk
    """
    owners = [*policy.modules(), *parts]
    if not all(map(_is_known, owners)) or any(map(_is_customised, [*owners, policy.optimizer])):
        return False
    if any(map(_has_gradient_hooks, policy.trained_parameters())):
        return False
    return optimizers.can_take_tensor_rate(policy.optimizer, policy.device)


def fingerprint(policy: RainbowPolicy, parts: Iterable[object]) -> list[Any]:
    """All that a graph has built in: which objects ran, their settings, and where their tensors lie."""
    marks: list[Any] = []
    optimizer = policy.optimizer
    for owner in (*policy.modules(), *parts, optimizer):
        marks += [id(owner), type(owner), _is_customised(owner)]
        marks += _marks_of(vars(owner))
    for table in (*optimizer.param_groups, *optimizer.state.values()):
        marks += _marks_of(table)
    for tensor in (*policy.parameters(), *policy.buffers()):
        marks += [tensor.data_ptr(), tensor.requires_grad, _has_gradient_hooks(tensor)]
    return marks


def _marks_of(table: dict[str, Any]) -> list[Any]:
    # Each function always runs in one mode, so a module's "training" is no setting.
    settings = [value for name, value in table.items() if type(value) in _PLAIN_VALUES and name != "training"]
    addresses = [value.data_ptr() for value in table.values() if type(value) is th.Tensor]
    return settings + addresses


def _is_known(owner: object) -> bool:
    """A class of the user's vouches for itself with ``capturable = True``, which its subclasses do not inherit."""
    kind = type(owner)
    return kind.__module__.startswith(_KNOWN_MODULES) or vars(kind).get("capturable", False)


def _is_customised(owner: object) -> bool:
    """Whether it has hooks, or a method of its own in place of its class's. torch has no public list of hooks."""
    attributes = vars(owner)
    if isinstance(owner, nn.Module):
        hooks = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    else:
        hooks = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")  # type: ignore[assignment]
    if any(map(attributes.get, hooks)):
        return True
    return any(callable(value) and hasattr(type(owner), name) for name, value in attributes.items())


def _has_gradient_hooks(tensor: th.Tensor) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)
