"""An unpickler that follows the names in files of earlier formats. This module stands in for ``pickle``."""

import io
import pickle
import sys
from typing import IO, Any

import torch as th

_MOVED_MODULES = {  # Of format 1.
    "sb3_rainbow.snake_policy": "sb3_rainbow.snake",
    "sb3_rainbow.prioritized": "sb3_rainbow.buffers",
    "sb3_rainbow.vec_env": "sb3_rainbow.envs",
    "sb3_rainbow.noisy": "sb3_rainbow.networks",
    "sb3_rainbow.results": "sb3_rainbow.evaluation",
    "sb3_rainbow.callbacks": "sb3_rainbow.evaluation",
}
_RENAMED = {
    ("sb3_rainbow.policies.search", "Search"): ("sb3_rainbow.policies.ez_greedy", "EzGreedy"),
    # Checkpoints of formats 2 and 3 hold a few sampled batches. A resumed run samples new ones.
    ("sb3_rainbow.lookahead", "Lesson"): (__name__, "Discarded"),
    ("sb3_rainbow.targets", "Batch"): (__name__, "Discarded"),
    # torch would put a pickled tensor back on the device that it came from, which this machine may lack.
    ("torch.storage", "_load_from_bytes"): (__name__, "load_tensors"),
}


class Discarded:
    def __new__(cls, *_: Any) -> Discarded:
        return super().__new__(cls)


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module, name = _RENAMED.get((module, name), (module, name))
        return super().find_class(_MOVED_MODULES.get(module, module), name)


def load(file: IO[bytes], **options: Any) -> Any:
    return Unpickler(file, **options).load()


def loads(content: bytes) -> Any:
    return load(io.BytesIO(content))


def load_tensors(content: bytes) -> Any:
    """What ``torch.save`` wrote, on the CPU."""
    return th.load(io.BytesIO(content), "cpu", pickle_module=sys.modules[__name__], weights_only=False)
