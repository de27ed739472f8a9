"""Capturing a ``VecEnv`` in mid-episode, for checkpoints."""

import pickle
import warnings
from collections.abc import Iterator
from typing import Any

import cloudpickle
from gymnasium.utils import EzPickle
from gymnasium.vector import SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper

from sb3_rainbow.vec_env import GymnasiumVecEnv

# What SB3's wrappers and the adapter carry from step to step.
_CARRIED = (
    *("obs_rms", "ret_rms", "returns", "old_obs", "old_reward"),  # VecNormalize
    "stacked_obs",  # VecFrameStack
    *("episode_returns", "episode_lengths"),  # VecMonitor
    *("_returns", "_lengths", "_will_idle"),  # GymnasiumVecEnv
)


def _layers(env: VecEnv) -> Iterator[VecEnv]:
    while isinstance(env, VecEnvWrapper):
        yield env
        env = env.venv
    yield env


def _capture_games(base: VecEnv) -> tuple[str, Any] | None:
    if isinstance(base, GymnasiumVecEnv):
        if hasattr(base.env, "get_state"):
            return "snapshot", base.env.get_state()
        inner = base.env.unwrapped
        name, games = "env", inner.envs if isinstance(inner, SyncVectorEnv) else [inner]
    elif isinstance(base, DummyVecEnv):
        name, games = "envs", base.envs
    else:
        return None
    if any(isinstance(game.unwrapped, EzPickle) for game in games):
        return None  # These pickle their constructor's arguments, and lose their state.
    try:
        return name, cloudpickle.dumps(getattr(base, name))
    except (TypeError, ValueError, RuntimeError, pickle.PicklingError):
        return None


def capture_env(env: VecEnv) -> dict[str, Any]:
    return {
        "layers": [
            (type(layer).__name__, {name: vars(layer)[name] for name in _CARRIED if name in vars(layer)})
            for layer in _layers(env)
        ],
        "games": _capture_games(env.unwrapped),
    }


def restore_env(env: VecEnv, state: dict[str, Any]) -> bool:
    """Returns whether the unfinished episodes came back too."""
    saved, present = [name for name, _ in state["layers"]], [type(layer).__name__ for layer in _layers(env)]
    if saved != present:
        raise ValueError(f"The checkpoint's env was wrapped as {saved}, but this one as {present}.")
    base: Any = env.unwrapped
    if state["games"] is None:
        warnings.warn(
            "This env's games could not be saved, so its episodes start anew and the resume is not exact.",
            stacklevel=3,
        )
    elif state["games"][0] == "snapshot":
        base.env.set_state(state["games"][1])
    else:
        setattr(base, state["games"][0], pickle.loads(state["games"][1]))
    for layer, (_, carried) in zip(_layers(env), state["layers"], strict=True):
        vars(layer).update(carried)
    return state["games"] is not None
