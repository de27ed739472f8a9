"""The running statistics of VecNormalize and of Gymnasium's NormalizeObservation, as plain values."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_rainbow.envs.layers import all_layers

Statistics = dict[str, dict[str, Any]]


def _normalisers(env: Any) -> list[Any]:
    """The outermost kind of normaliser: one layer, or one for each single env."""
    found = [layer for layer in all_layers(env) if {"obs_rms", "ret_rms"} & vars(layer).keys()]
    return [layer for layer in found if type(layer) is type(found[0])]


def _running_means(layer: Any) -> dict[str, Any]:
    means = {name: vars(layer)[name] for name in ("obs_rms", "ret_rms") if name in vars(layer)}
    if isinstance(means.get("obs_rms"), dict):
        means |= {f"obs_rms.{key}": each for key, each in means.pop("obs_rms").items()}
    return means


def _read(layer: Any) -> Statistics:
    return {name: copy.deepcopy(vars(each)) for name, each in _running_means(layer).items()}


def _write(layer: Any, statistics: Statistics) -> None:
    for name, each in _running_means(layer).items():
        if name in statistics and np.shape(statistics[name]["mean"]) == np.shape(each.mean):
            saved = statistics[name]
            each.mean, each.var, each.count = np.array(saved["mean"]), np.array(saved["var"]), float(saved["count"])


def statistics_of(env: Any) -> Statistics:
    return next(map(_read, _normalisers(env)), {})


def _has_data(layer: Any) -> bool:
    return any(each.count >= 1 for each in _running_means(layer).values())


def start_from(env: Any, statistics: Statistics) -> None:
    """Give them to the env's normalisers that have seen nothing yet."""
    for layer in _normalisers(env):
        if not _has_data(layer):
            _write(layer, statistics)


@contextmanager
def frozen(env: Any, statistics: Statistics) -> Iterator[None]:
    """The env normalises by these statistics, or by its own if there are none, and is left as it was."""
    with ExitStack() as cleanup:
        for layer in _normalisers(env):
            cleanup.callback(_write, layer, _read(layer))
            _write(layer, statistics)
        for layer in all_layers(env):
            switch = "training" if isinstance(layer, VecNormalize) else "_update_running_mean"
            if switch in vars(layer) and _has_data(layer):
                cleanup.callback(setattr, layer, switch, getattr(layer, switch))
                setattr(layer, switch, False)
        yield


@contextmanager
def keeping_raw_finals(normaliser: VecNormalize | None) -> Iterator[None]:
    """Infos gain "raw_terminal_observation". VecNormalize replaces the final observation, and its clipping loses it."""
    if normaliser is None:
        yield
        return
    inner: Any = normaliser.venv

    def step_wait() -> Any:
        *step, dones, infos = type(inner).step_wait(inner)
        for game in dones.nonzero()[0].tolist():
            infos[game]["raw_terminal_observation"] = infos[game].get("terminal_observation")
        return *step, dones, infos

    inner.step_wait = step_wait
    try:
        yield
    finally:
        del inner.step_wait
