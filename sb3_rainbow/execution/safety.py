"""When a recording of a function gives the same result as running it, and when that recording has gone stale.

A CUDA graph and a compiled trace are both recordings. They repeat the same operations on the same tensors, with the
same Python numbers, and run none of the function's own code.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch as th

from sb3_rainbow.common import optimizers
from sb3_rainbow.policies import RainbowPolicy

# Classes from these modules compute from tensors and from fixed attributes alone.
_KNOWN_MODULES = ("sb3_rainbow.", "torch.nn.", "stable_baselines3.common.torch_layers")
# torch has no public way to list hooks.
_HOOK_TABLES = (
    *("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"),
    *("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"),
)
_gradient_hooks = operator.attrgetter("_backward_hooks", "_post_accumulate_grad_hooks")


def can_be_recorded(policy: RainbowPolicy, parts: Sequence[object]) -> bool:
    """Whether no code would run that might read or change Python state, which a recording would freeze in silence.

    :param parts: the other objects whose code runs, such as the target and the risk
    """
    owners = [*policy.modules(), *parts]
    if not all(map(_is_known, owners)):
        return False
    if any(map(_is_customised, [*owners, policy.optimizer])):
        return False
    if any(any(_gradient_hooks(parameter)) for parameter in policy.trained_parameters()):
        return False
    return optimizers.can_be_replayed(policy.optimizer, policy.device)


def _is_known(owner: object) -> bool:
    """A class of the user's vouches for itself with ``capturable = True``, which its subclasses do not inherit."""
    kind = type(owner)
    return kind.__module__.startswith(_KNOWN_MODULES) or vars(kind).get("capturable", False)


def _is_customised(owner: object) -> bool:
    """Whether it has hooks, or a method of its own in place of its class's."""
    attributes = vars(owner)
    if any(map(attributes.get, _HOOK_TABLES)):
        return True
    return any(callable(value) and callable(getattr(type(owner), name, None)) for name, value in attributes.items())


class Snapshot:
    """All that a recording has built in: which objects ran, their settings, and where their tensors lie.

    It is checked at every step, so it works out once where to look.
    """

    def __init__(self, policy: RainbowPolicy, parts: Sequence[object]) -> None:
        self._policy = policy
        self._parts = parts
        optimizer = policy.optimizer
        owners = [*policy.modules(), *parts, optimizer]
        attributes = [vars(owner) for owner in owners]
        hooks = [table[name] for table in attributes for name in _HOOK_TABLES if name in table]
        # These hold the submodules, the parameters and the optimiser's state.
        inner = [value for table in attributes for value in table.values() if isinstance(value, dict) and value]
        inner += [*optimizer.param_groups, *optimizer.state.values()]
        self._containers = [*attributes, *inner, *hooks, optimizer.param_groups, optimizer.state]
        entries = [(vars(owner), name) for owner in owners for name in _settings_of(owner)]
        entries += [(table, key) for table in inner for key in table]
        self._tables = [table for table, _ in entries]
        self._keys = [key for _, key in entries]
        self._values = list(map(dict.get, self._tables, self._keys, strict=True))
        self._tensors = [value for value in self._values if isinstance(value, th.Tensor)]
        self._parameters = policy.trained_parameters()
        self._marks = self._read_marks()

    def retaken(self) -> Snapshot:
        return Snapshot(self._policy, self._parts)

    def is_stale(self) -> bool:
        values = map(dict.get, self._tables, self._keys, strict=True)
        return any(map(operator.is_not, values, self._values, strict=True)) or self._read_marks() != self._marks

    def _read_marks(self) -> list[Any]:
        sizes = list(map(len, self._containers))
        addresses = list(map(th.Tensor.data_ptr, self._tensors))
        hooks = list(map(any, map(_gradient_hooks, self._parameters)))
        return [sizes, addresses, hooks, [parameter.requires_grad for parameter in self._parameters]]


def _settings_of(owner: object) -> list[str]:
    """The attributes that a recording may have read. A class lists the others in ``bookkeeping``."""
    ignored = {"training", *getattr(owner, "bookkeeping", ())}  # Each function always runs in one mode.
    empty_tables = {name for name, value in vars(owner).items() if isinstance(value, dict | set) and not value}
    return list(vars(owner).keys() - ignored - empty_tables)
