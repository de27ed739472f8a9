"""A function of tensors as a CUDA graph: its kernels are recorded once, and then launched together by one call.

A graph repeats the same kernels on the same memory. It runs no Python, so it must be dropped whenever anything that the
function read has changed, other than the contents of a tensor. :mod:`sb3_rainbow.execution.safety` watches for that.
"""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th

from sb3_rainbow.common.devices import as_tensor
from sb3_rainbow.common.trees import arrays_in, map_arrays

# These calls are real work, run as written. They let torch make what it makes lazily, such as the optimiser's state.
_CALLS_BEFORE_CAPTURE = 3


class GraphedFunction:
    """A function whose arguments keep their shapes. Its results last only until its next call.

    :param example: arguments like those of every call: arrays on the host, or tensors on the device
    """

    def __init__(self, function: Callable[..., Any], example: tuple[Any, ...], device: th.device) -> None:
        self._function = function
        self._device = device
        self._inputs = map_arrays(lambda array: _empty_like(array, device=device), example)
        self._input_tensors = arrays_in(self._inputs)
        # The GPU can fetch from pinned memory by itself, while the host goes on.
        self._pinned = {
            place: _empty_like(array, pin_memory=True)
            for place, array in enumerate(arrays_in(example))
            if isinstance(array, np.ndarray)
        }
        self._fetched = th.cuda.Event()
        self._calls = 0
        self._waits_for_the_gpu = False
        self._graph: th.cuda.CUDAGraph | None = None
        self._outputs: Any = None

    def __call__(self, arrays: list[Any]) -> Any:
        """:param arrays: those among the arguments, in order"""
        with th.cuda.device(self._device):
            self._load(arrays)
            self._calls += 1
            if self._calls < _CALLS_BEFORE_CAPTURE or self._waits_for_the_gpu:
                return self._function(*self._inputs)
            if self._calls == _CALLS_BEFORE_CAPTURE:
                return self._run_and_watch_for_waits()
            if self._graph is None:
                self._graph = self._capture()
            self._graph.replay()
            return self._outputs

    def _load(self, arrays: list[Any]) -> None:
        self._fetched.synchronize()  # The last call's copies may still be reading the pinned memory.
        for place, array in enumerate(arrays):
            if place in self._pinned:
                np.copyto(self._pinned[place].numpy(), array)
            self._input_tensors[place].copy_(self._pinned.get(place, array), non_blocking=True)
        if self._pinned:
            self._fetched.record()

    def _run_and_watch_for_waits(self) -> Any:
        """A function that waits for the GPU cannot be captured, and trying would spoil CUDA for the whole process."""
        mode = th.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught:
            th.cuda.set_sync_debug_mode("warn")
            try:
                outputs = self._function(*self._inputs)
            finally:
                th.cuda.set_sync_debug_mode(mode)
        self._waits_for_the_gpu = any("called a synchronizing" in str(warning.message) for warning in caught)
        return outputs

    def _capture(self) -> th.cuda.CUDAGraph:
        """This records the function's work without doing it."""
        graph = th.cuda.CUDAGraph()
        # "thread_local" lets the program's other threads use the GPU meanwhile.
        with _no_garbage_collection(), th.cuda.graph(graph, stream=th.cuda.Stream(), capture_error_mode="thread_local"):
            self._outputs = self._function(*self._inputs)
        return graph


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """The collector might free the graphs of a discarded model, which would spoil a capture that is under way."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _empty_like(array: np.ndarray | th.Tensor, **options: Any) -> th.Tensor:
    return th.empty(array.shape, dtype=as_tensor(array).dtype, **options)
