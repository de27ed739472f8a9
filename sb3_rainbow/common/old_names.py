"""The names that files of earlier formats use, and an unpickler that follows them. It stands in for ``pickle``."""

import io
import pickle
import sys
from collections.abc import Mapping
from typing import IO, Any

import torch as th

# Modules of format 1, and where their classes are now.
_MOVED = {
    "sb3_rainbow.snake_policy": "sb3_rainbow.snake",
    "sb3_rainbow.prioritized": "sb3_rainbow.buffers",
    "sb3_rainbow.vec_env": "sb3_rainbow.envs",
    "sb3_rainbow.noisy": "sb3_rainbow.networks",
    "sb3_rainbow.results": "sb3_rainbow.evaluation",
    "sb3_rainbow.callbacks": "sb3_rainbow.evaluation",
}


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_MOVED.get(module, module), name)


def load(file: IO[bytes], **options: Any) -> Any:
    return Unpickler(file, **options).load()


def loads(content: bytes) -> Any:
    return load(io.BytesIO(content))


def load_tensors(content: bytes) -> Any:
    return th.load(io.BytesIO(content), "cpu", pickle_module=sys.modules[__name__], weights_only=False)


def current_weights(weights: Mapping[str, Any]) -> Mapping[str, Any]:
    """A policy's weights under today's keys. Format 1 called the head "values", and kept its fit otherwise."""
    if "values.support" not in weights:
        return weights
    support, reach = weights["values.support"], weights["values.reach"][1]
    is_fitted = bool(reach.any()) or support[[0, -1]].tolist() != [-1, 1]
    head = {"head.support": support, "head._extra_state": reach.new_tensor([is_fitted, 0, *reach.tolist()])}
    return {key: value for key, value in weights.items() if not key.startswith("values.")} | head
