"""A function of tensors under ``torch.compile``, as one graph with its backward pass and its optimiser step.

By itself, ``torch.compile`` splits a function at each of those two, and on a small network the joins cost as much as it
gains. So the function's operations are first traced into one list, and that list is compiled.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch as th
from torch.fx.experimental.proxy_tensor import make_fx

from sb3_rainbow.common import generators
from sb3_rainbow.common.optimizers import forget_optimizer_state
from sb3_rainbow.common.trees import arrays_in, map_arrays, with_arrays
from sb3_rainbow.execution import adam
from sb3_rainbow.policies import RainbowPolicy

# torch checks the arguments of each call. These would check them again before each kernel.
_OPTIONS: dict[str, Any] = {"size_asserts": False, "alignment_asserts": False}


class TracedFunction:
    """A function whose arguments keep their shapes.

    Tracing leaves no mark, so every call that counts runs the compiled code, and a resumed run rounds as the first did.

    :param example: arguments like those of every call
    """

    def __init__(self, function: Callable[..., Any], example: tuple[Any, ...], policy: RainbowPolicy) -> None:
        def on_flat_tensors(*tensors: th.Tensor) -> list[th.Tensor]:
            self._example_result = function(*with_arrays(example, tensors))
            return arrays_in(self._example_result)

        tensors = arrays_in(map_arrays(th.clone, example))  # The tracer would take two views of one tensor for one.
        with _changes_undone(policy):
            on_flat_tensors(*tensors)  # An optimiser makes its state at its first step, which must not be traced.
            operations = make_fx(on_flat_tensors, adam.decompositions())(*tensors)
        _drop_profiler_marks(operations)
        self._compiled = th.compile(operations.forward, dynamic=False, fullgraph=True, options=_OPTIONS)

    def __call__(self, tensors: list[th.Tensor]) -> Any:
        """:param tensors: those among the arguments, in order"""
        with th.no_grad():  # The backward pass is among the operations.
            return with_arrays(self._example_result, self._compiled(*tensors))


def _drop_profiler_marks(operations: th.fx.GraphModule) -> None:
    """An optimiser labels its step for torch's profiler, and the compiler cannot take those labels."""
    for node in reversed(operations.graph.nodes):
        if getattr(node.target, "namespace", None) == "profiler":
            operations.graph.erase_node(node)
    operations.recompile()


@contextmanager
def _changes_undone(policy: RainbowPolicy) -> Iterator[None]:
    optimizer = policy.optimizer
    without_state = [parameter for parameter in policy.trained_parameters() if parameter not in optimizer.state]
    tensors = [*policy.parameters(), *policy.buffers(), *arrays_in(list(optimizer.state.values()))]
    originals = [tensor.detach().clone() for tensor in tensors]
    with generators.restored():
        yield
    with th.no_grad():
        for tensor, original in zip(tensors, originals, strict=True):
            tensor.copy_(original)
    forget_optimizer_state(optimizer, without_state)
