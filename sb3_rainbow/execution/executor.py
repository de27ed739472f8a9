"""The choice between running as written, replaying a CUDA graph, and compiling."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch as th

from sb3_rainbow.common import devices, optimizers
from sb3_rainbow.common.trees import arrays_in
from sb3_rainbow.execution import safety
from sb3_rainbow.execution.graphs import GraphedFunction
from sb3_rainbow.policies import RainbowPolicy


class Executor:
    """Runs the functions of one policy on its device.

    :param cuda_graph: on a CUDA device, replay them as graphs wherever that gives the same result
    :param compile: run their networks, losses and optimiser steps under ``torch.compile``
    """

    def __init__(self, policy: RainbowPolicy, cuda_graph: bool, compile: bool) -> None:
        self._policy = policy
        self.cuda_graph = cuda_graph
        self.compile = compile
        self.uses_graphs = False
        self._fingerprint: list[Any] = []
        self._graphs: dict[Any, GraphedFunction] = {}
        self._compiled: dict[Any, Callable[..., Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Executor, (self._policy, self.cuda_graph, self.compile)

    @staticmethod
    def require_tools(device: th.device, compile: bool) -> None:
        """torch would fail only at the first call, deep inside its compiler."""
        usual = ["cl"] if os.name == "nt" else ["g++", "clang++"]
        candidates = [os.environ["CXX"]] if "CXX" in os.environ else usual
        if compile and not any(map(shutil.which, candidates)):
            raise ValueError(
                f"compile=True needs a C++ compiler, and {' or '.join(candidates)} was not found: install one, name it "
                "in the environment variable CXX, or leave compile out."
            )

    def refresh(self, parts: Iterable[object]) -> None:
        """Drop graphs that have gone stale. Call this whenever code of the user's may have run.

        :param parts: the objects, beside the policy's modules, whose code the functions run
        """
        if not (self.cuda_graph and devices.is_cuda(self._policy.device)):
            self._fingerprint = []
            self.uses_graphs = False
            return
        fingerprint = safety.fingerprint(self._policy, parts)
        if fingerprint != self._fingerprint:
            self._fingerprint = fingerprint
            self._graphs.clear()
            self.uses_graphs = safety.can_be_captured(self._policy, parts)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call ``function`` with its arguments' arrays on the device. The results last until it is run again."""
        device = self._policy.device
        if not self.uses_graphs:
            return function(*devices.to_device(arguments, device))
        arrays = arrays_in(arguments)
        key = function, *((array.shape, array.dtype) for array in arrays)
        if key not in self._graphs:
            self._graphs[key] = GraphedFunction(function, arguments, device)
        return self._graphs[key](arrays)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """``function`` under ``torch.compile``, if that was asked for."""
        if not self.compile:
            return function
        if function not in self._compiled:
            self._compiled[function] = th.compile(function, dynamic=False)
        return self._compiled[function]

    def set_learning_rate(self, rate: float) -> None:
        optimizer, device = self._policy.optimizer, self._policy.device
        as_tensor = optimizers.can_take_tensor_rate(optimizer, device) if devices.is_cuda(device) else self.compile
        optimizers.set_learning_rate(optimizer, rate, device, as_tensor)


@contextmanager
def repeatable_convolutions() -> Iterator[None]:
    """By default, cuDNN may pick algorithms whose sums come out differently from run to run."""
    cudnn = th.backends.cudnn
    was_deterministic, was_benchmarking = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic = True
    cudnn.benchmark = False
    try:
        yield
    finally:
        cudnn.deterministic = was_deterministic
        cudnn.benchmark = was_benchmarking
