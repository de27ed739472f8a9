"""The running statistics of VecNormalize and of Gymnasium's NormalizeObservation, as plain values."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import wrappers
from stable_baselines3.common.vec_env import VecNormalize

from sb3_rainbow.envs.layers import all_layers, shallow_copy

Statistics = dict[str, dict[str, Any]]  # The mean, var and count of "obs_rms", "obs_rms.KEY" and "ret_rms".

_NORMALISERS = (VecNormalize, wrappers.vector.NormalizeObservation, wrappers.NormalizeObservation)


def normalisers(env: Any) -> Iterator[tuple[str, Any]]:
    """Each with the prefix of its statistics' names: none for the outermost kind, and the kind's rank for the rest."""
    layers = list(all_layers(env))
    by_kind = [[layer for layer in layers if isinstance(layer, kind)] for kind in _NORMALISERS]
    for rank, found in enumerate(filter(None, by_kind)):
        for layer in found:
            yield (f"{rank}/" if rank else ""), layer


def _running_means(layer: Any, prefix: str = "") -> dict[str, Any]:
    means = {name: vars(layer)[name] for name in ("obs_rms", "ret_rms") if name in vars(layer)}
    if isinstance(means.get("obs_rms"), dict):
        means |= {f"obs_rms.{key}": each for key, each in means.pop("obs_rms").items()}
    return {prefix + name: each for name, each in means.items()}


def _write(layer: Any, prefix: str, statistics: Statistics) -> None:
    for name, running in _running_means(layer, prefix).items():
        if name in statistics and np.shape(statistics[name]["mean"]) == np.shape(running.mean):
            running.mean = np.array(statistics[name]["mean"])
            running.var = np.array(statistics[name]["var"])
            running.count = float(statistics[name]["count"])


def _has_data(layer: Any) -> bool:
    return any(running.count >= 1 for running in _running_means(layer).values())


def statistics_of(env: Any) -> Statistics:
    """Where each single env has a normaliser of its own, these are the first env's."""
    statistics: Statistics = {}
    for prefix, layer in normalisers(env):
        for name, running in _running_means(layer, prefix).items():
            if name not in statistics:
                statistics[name] = copy.deepcopy(vars(running))
    return statistics


def start_from(env: Any, statistics: Statistics) -> None:
    """Give them to the env's normalisers that have seen nothing yet."""
    for prefix, layer in normalisers(env):
        if not _has_data(layer):
            _write(layer, prefix, statistics)


def frozen_copy(layer: Any, prefix: str, statistics: Statistics) -> Any:
    """The normaliser on these statistics, or on its own if there are none. It learns no more, and scales no reward."""
    own = {name: copy.deepcopy(vars(layer)[name]) for name in ("obs_rms", "ret_rms", "returns") if name in vars(layer)}
    frozen = shallow_copy(layer, **own)
    _write(frozen, prefix, statistics)
    if isinstance(frozen, VecNormalize):
        frozen.norm_reward = False
        frozen.training &= not _has_data(frozen)
    else:
        frozen.update_running_mean &= not _has_data(frozen)
    return frozen
