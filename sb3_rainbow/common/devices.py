"""Moving arrays between the host, where the envs and replay are, and the device that the networks are on."""

from functools import partial
from typing import Any

import numpy as np
import torch as th

from sb3_rainbow.common.trees import map_arrays


def is_host(device: th.device) -> bool:
    return device.type == "cpu"


def is_cuda(device: th.device) -> bool:
    return device.type == "cuda"


def as_tensor(array: np.ndarray | th.Tensor) -> th.Tensor:
    """A tensor over the array's own memory, where torch allows that."""
    if isinstance(array, th.Tensor):
        return array
    if not array.flags.carray:  # torch wants it writable, and with no negative strides.
        array = np.array(array, order="C")
    return th.from_numpy(array)


def to_device(tree: Any, device: th.device) -> Any:
    return map_arrays(partial(_on_device, device), tree)


def _on_device(device: th.device, array: np.ndarray | th.Tensor) -> th.Tensor:
    tensor = as_tensor(array)
    if tensor.dtype is th.float64 and device.type == "mps":  # Apple's GPUs have no float64.
        tensor = tensor.float()
    return tensor if tensor.device == device else tensor.to(device)


def to_numpy(tree: Any) -> Any:
    return map_arrays(lambda array: as_tensor(array).numpy(force=True), tree)


class Download:
    """A tensor on its way to the host. The host waits for a GPU only when it asks for the result."""

    def __init__(self, tensor: th.Tensor) -> None:
        self._arrived: th.cuda.Event | None = None
        if is_cuda(tensor.device):
            self._copy = th.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
            self._copy.copy_(tensor, non_blocking=True)
            self._arrived = th.cuda.Event()
            self._arrived.record(th.cuda.current_stream(tensor.device))
        else:
            self._copy = tensor

    def result(self) -> np.ndarray:
        if self._arrived is not None:
            self._arrived.synchronize()
        return self._copy.numpy(force=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return Download, (th.tensor(self.result()),)
