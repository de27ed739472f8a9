"""Capturing a ``VecEnv`` in mid-episode, for checkpoints."""

import warnings
from typing import Any

import cloudpickle
from gymnasium.utils import EzPickle
from gymnasium.vector import SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_rainbow.envs.adapter import GymnasiumVecEnv
from sb3_rainbow.envs.layers import sb3_layers
from sb3_rainbow.saving import old_names

# What SB3's wrappers and the adapter carry from step to step.
_CARRIED = (
    *("obs_rms", "ret_rms", "returns", "old_obs", "old_reward"),  # VecNormalize
    "stacked_obs",  # VecFrameStack
    *("episode_returns", "episode_lengths"),  # VecMonitor
    *("_returns", "_lengths", "_will_idle"),  # GymnasiumVecEnv
)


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
    except Exception:  # Whatever an env holds may refuse in its own way, and must not cost the checkpoint.
        return None


def capture_env(env: VecEnv) -> dict[str, Any]:
    return {
        "layers": [
            (type(layer).__name__, {name: vars(layer)[name] for name in _CARRIED if name in vars(layer)})
            for layer in sb3_layers(env)
        ],
        "games": _capture_games(env.unwrapped),
    }


def restore_env(env: VecEnv, state: dict[str, Any]) -> bool:
    """Returns whether the unfinished episodes came back too."""
    saved, present = [name for name, _ in state["layers"]], [type(layer).__name__ for layer in sb3_layers(env)]
    if saved != present:
        raise ValueError(f"The checkpoint's env was wrapped as {saved}, but this one as {present}.")
    base: Any = env.unwrapped
    if state["games"] is None:
        warnings.warn(
            "This env's games could not be saved, or were saved by another version of Python, "
            "so its episodes start anew and the resume is not exact.",
            stacklevel=3,
        )
    elif state["games"][0] == "snapshot":
        base.env.set_state(state["games"][1])
    else:
        setattr(base, state["games"][0], old_names.loads(state["games"][1]))
    for layer, (_, carried) in zip(sb3_layers(env), state["layers"], strict=True):
        vars(layer).update(carried)
    return state["games"] is not None
