"""Copies of Gymnasium wrappers, to put around another env.

An ``EnvSpec`` cannot do this: it knows the arguments only of wrappers that record them, and no vector wrapper.
"""

import io
import zlib
from collections.abc import Sequence
from typing import Any

import cloudpickle
from gymnasium import wrappers as single
from gymnasium.wrappers import vector
from stable_baselines3.common.monitor import Monitor

from sb3_rainbow.common.files import BYTECODE
from sb3_rainbow.saving.old_names import Unpickler

_MONITORS = (Monitor, single.RecordEpisodeStatistics, vector.RecordEpisodeStatistics)
# These check, show or record games, or put rewards in units of their own.
_NOT_PART_OF_THE_TASK = (
    *(single.PassiveEnvChecker, single.OrderEnforcing, single.RenderCollection, single.NormalizeReward),
    *(single.HumanRendering, single.RecordVideo, vector.HumanRendering, vector.RecordVideo, vector.NormalizeReward),
)


def task_wrappers(layers: Sequence[Any]) -> list[Any]:
    """Those of a chain's wrappers that shape the task, innermost first."""
    kept = [each for each in layers[-2::-1] if not isinstance(each, _NOT_PART_OF_THE_TASK)]
    kept = [each for each in kept if not getattr(each, "training_only", False)]
    while kept and isinstance(kept[-1], _MONITORS):  # Further in, one sees the true returns under the others.
        kept.pop()
    return kept


class CopiedWrappers:
    """Calling it wraps a bare env as the last of ``layers`` is wrapped, with the wrappers' state as it was."""

    def __init__(self, layers: Sequence[Any]) -> None:
        kept = task_wrappers(layers)
        # A reference to a layer, even in a closure, is stored as its depth. One left out stands for the next one in.
        depths, depth = {}, 0
        for layer in reversed(layers):
            depth += any(layer is each for each in kept)
            depths[id(layer)] = depth

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, value: Any) -> int | None:
                return depths.get(id(value))

        content = io.BytesIO()
        Pickler(content).dump([type(each) for each in kept])
        Pickler(content).dump([_state_of(each) for each in kept])
        self._content = zlib.compress(content.getvalue(), 1)
        self._mark = BYTECODE if BYTECODE in content.getvalue() else b""  # Compressing hides it from a file's reader.

    def __call__(self, env: Any) -> Any:
        content = io.BytesIO(zlib.decompress(self._content))
        layers = [env.unwrapped, *(kind.__new__(kind) for kind in Unpickler(content).load())]

        class Linker(Unpickler):
            def persistent_load(self, depth: int) -> Any:
                return layers[depth]

        for wrapper, state in zip(layers[1:], Linker(content).load(), strict=True):
            getattr(wrapper, "__setstate__", vars(wrapper).update)(state)
        return layers[-1]


def _state_of(wrapper: Any) -> Any:
    if type(wrapper) is Monitor:  # A new one, without the file and the history.
        return vars(Monitor(wrapper.env))
    state = wrapper.__getstate__()
    return state | {"_cached_spec": None} if isinstance(state, dict) and "_cached_spec" in state else state
