"""What a run keeps in its model file, so that it can carry on when that is all there is."""

import collections
import pickle
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, Self

import cloudpickle
from stable_baselines3.common.vec_env import VecEnv

from sb3_rainbow.envs.layers import all_layers
from sb3_rainbow.experiments import snake
from sb3_rainbow.experiments.runs.log import Totals

_ATTRIBUTE = "run_progress"


def _named_layers(env: VecEnv) -> dict[str, Any]:
    """The Gymnasium wrappers and envs under a run's adapter, by their class and their number among its instances."""
    adapter: Any = env.unwrapped
    seen: collections.Counter[str] = collections.Counter()
    layers = {}
    for layer in all_layers(adapter.env):
        kind = type(layer).__name__
        seen[kind] += 1
        layers[f"{kind} {seen[kind]}"] = layer
    return layers


@dataclass
class Progress:
    """The run's totals, and how far its wrappers have come. Observation statistics are with the model's task.

    :param wrappers: what ``get_progress()`` gave, for each layer that has that method
    :param reward_statistics: the running statistics of each ``NormalizeReward``
    """

    totals: Totals
    wrappers: dict[str, Any]
    reward_statistics: dict[str, Any]

    @classmethod
    def of_run(cls, env: VecEnv, totals: Totals) -> Self:
        layers = _named_layers(env).items()
        wrappers = {name: layer.get_progress() for name, layer in layers if hasattr(layer, "get_progress")}
        statistics = {name: layer.return_rms for name, layer in layers if hasattr(layer, "return_rms")}
        return cls(totals, wrappers, statistics)

    @classmethod
    def saved_with(cls, model: Any) -> Self | None:
        """None for a model that no run saved, or one of format 3 or earlier."""
        if not hasattr(model, _ATTRIBUTE):
            return None
        values = pickle.loads(zlib.decompress(getattr(model, _ATTRIBUTE)))
        return cls(Totals(**values["totals"]), values["wrappers"], values["reward_statistics"])

    @classmethod
    def from_log(cls, env: VecEnv, steps: int, rows: list[dict[str, float]]) -> Self:
        """As much as the log shows."""
        layers = _named_layers(env).items()
        wrappers = {name: snake.progress_from_log(layer, steps, rows) for name, layer in layers}
        return cls(Totals.from_log(rows), {name: each for name, each in wrappers.items() if each is not None}, {})

    def restore(self, env: VecEnv) -> None:
        for name, layer in _named_layers(env).items():
            if name in self.wrappers:
                layer.set_progress(self.wrappers[name])
            if name in self.reward_statistics:
                layer.return_rms = self.reward_statistics[name]

    @contextmanager
    def attached_to(self, model: Any) -> Iterator[None]:
        """A model that is saved inside this holds the progress, as bytes that only a resume unpickles."""
        values = vars(self) | {"totals": asdict(self.totals)}
        setattr(model, _ATTRIBUTE, zlib.compress(cloudpickle.dumps(values)))
        try:
            yield
        finally:
            detach(model)


def detach(model: Any) -> None:
    """So that no later file, such as the best model, holds progress that is out of date."""
    if hasattr(model, _ATTRIBUTE):
        delattr(model, _ATTRIBUTE)
