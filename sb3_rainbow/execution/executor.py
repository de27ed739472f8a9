"""The choice between running as written, replaying a CUDA graph, and compiling."""

import os
import shutil
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch as th

from sb3_rainbow.common import devices, optimizers, threads
from sb3_rainbow.common.trees import arrays_in
from sb3_rainbow.execution import adam, safety
from sb3_rainbow.execution.graphs import GraphedFunction
from sb3_rainbow.execution.tracing import TracedFunction
from sb3_rainbow.policies import RainbowPolicy

_NO_GRAPHS = (
    "This model has a class of your own, a hook or an optimiser that a CUDA graph might get wrong, so it runs without "
    "graphs, and more slowly. See capturable in docs/extending.md, or pass cuda_graph=False."
)


class Executor:
    """Runs the functions of one policy on its device.

    :param cuda_graph: on a CUDA device, replay them as graphs wherever that gives the same result
    :param compile: run their networks, losses and optimiser steps under ``torch.compile``
    """

    def __init__(self, policy: RainbowPolicy, cuda_graph: bool, compile: bool) -> None:
        self._policy = policy
        self._device = policy.device
        self._wants_graphs = cuda_graph and devices.is_cuda(self._device)
        self._compiles = compile
        self._can_record = False
        self._snapshot: safety.Snapshot | None = None
        self._graphs: dict[Hashable, GraphedFunction] = {}
        self._traces: dict[Hashable, TracedFunction] = {}
        self._have_run: set[Hashable] = set()

    def configure(self, cuda_graph: bool, compile: bool) -> None:
        self._wants_graphs = cuda_graph and devices.is_cuda(self._device)
        if compile != self._compiles:
            self._compiles = compile
            self._snapshot = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Recordings cannot be pickled, and a copy makes its own."""
        return Executor, (self._policy, self._wants_graphs, self._compiles)

    @staticmethod
    def require_compiler() -> None:
        """torch would fail only at the first call, deep inside its compiler."""
        usual = ["cl"] if os.name == "nt" else ["g++", "clang++"]
        candidates = [os.environ["CXX"]] if "CXX" in os.environ else usual
        if not any(map(shutil.which, candidates)):
            raise ValueError(
                f"compile=True needs a C++ compiler, and {' or '.join(candidates)} was not found: install one, name it "
                "in the environment variable CXX, or leave compile out."
            )

    def refresh(self, parts: Sequence[object]) -> None:
        """Drop the recordings if they have gone stale. Call this whenever code of the user's may have run.

        :param parts: the objects, beside the policy's modules, whose code the functions run
        """
        records = self._wants_graphs or self._compiles
        if records and (self._snapshot is None or self._snapshot.is_stale()):
            self._can_record = safety.can_be_recorded(self._policy, parts)
            if self._compiles:
                self.require_compiler()  # A loaded model may have come from a machine that had one.
                self._can_record &= adam.can_be_traced(self._policy.optimizer)
            if self._wants_graphs and not self._can_record:
                warnings.warn(_NO_GRAPHS, stacklevel=1)
            self._snapshot = safety.Snapshot(self._policy, parts)
            self._graphs.clear()
            self._traces.clear()
            self._have_run.clear()

    def run_graphed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call ``function`` with its arguments' arrays on the device, as a graph if possible.

        Its results last until it is run again. Only its arguments and the watched objects may decide what it does.
        """
        if not (self._wants_graphs and self._can_record):
            return function(*devices.to_device(arguments, self._device))
        arrays = arrays_in(arguments)
        key = _signature(function, arguments, arrays)
        if key not in self._graphs:
            self._graphs[key] = GraphedFunction(function, arguments, self._device)
        return self._graphs[key](arrays)

    def call_compiled(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call ``function``, compiled if that was asked for.

        This nests inside :meth:`run_graphed`, which also covers what the compiler cannot, such as a numba kernel.
        """
        if not self._compiles:
            return function(*arguments)
        if not self._can_record:  # torch's own tracer is slower, but it follows Python state.
            return th.compile(function, dynamic=False)(*arguments)
        tensors = arrays_in(arguments)
        key = _signature(function, arguments, tensors)
        if key not in self._traces:
            self._traces[key] = TracedFunction(function, arguments, self._policy)
            if self._snapshot is not None:  # Tracing may have made the optimiser's state.
                self._snapshot = self._snapshot.retaken()
        return self._traces[key](tensors)

    def no_gradients(self) -> AbstractContextManager[Any]:
        """For results that never meet autograd. Inference mode is the faster, but recordings are made outside it."""
        return th.no_grad() if self._wants_graphs or self._compiles else th.inference_mode()

    def side_by_side(self, job: Hashable, first: Callable[[], Any], second: Callable[[], Any]) -> tuple[Any, Any]:
        """Both results, on two cores if there are two. Tracing must have the process to itself.

        :param job: the same whenever the two make the same calls, with the same shapes
        """
        might_trace = self._compiles and not (self._can_record and job in self._have_run)
        self._have_run.add(job)
        return (first(), second()) if might_trace else threads.side_by_side(first, second)

    def set_learning_rate(self, rate: float) -> None:
        """Call this before :meth:`refresh`, since the first call replaces the rate."""
        optimizer = self._policy.optimizer
        # On a GPU it is a tensor with or without graphs, so that both round alike.
        may_record = self._compiles or devices.is_cuda(self._device)
        as_tensor = may_record and optimizers.can_be_replayed(optimizer, self._device)
        optimizers.set_learning_rate(optimizer, rate, self._device, as_tensor)


def _signature(function: Callable[..., Any], arguments: tuple[Any, ...], arrays: list[Any]) -> Hashable:
    """What one recording is valid for."""
    others = [argument for argument in arguments if isinstance(argument, th.nn.Module | int)]
    return function, *others, *((array.shape, array.dtype) for array in arrays)


@contextmanager
def repeatable_convolutions() -> Iterator[None]:
    """By default, cuDNN may pick algorithms whose sums come out differently from run to run."""
    cudnn = th.backends.cudnn
    was_deterministic = cudnn.deterministic
    was_benchmarking = cudnn.benchmark
    cudnn.deterministic = True
    cudnn.benchmark = False
    try:
        yield
    finally:
        cudnn.deterministic = was_deterministic
        cudnn.benchmark = was_benchmarking
