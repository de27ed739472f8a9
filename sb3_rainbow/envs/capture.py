"""Capturing a ``VecEnv`` in mid-episode, layer by layer, for checkpoints."""

import warnings
from contextlib import suppress
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, VectorEnv, VectorWrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecVideoRecorder

from sb3_rainbow.envs import pickling
from sb3_rainbow.envs.layers import all_layers, end_whole_games, innermost

# These belong to the new env: what built it, and where it shows and logs its games.
_NOT_STATE = ("env_fns", "class_attributes", "results_writer", "render_mode", "spec")
_RECORDERS = (gym.wrappers.RecordVideo, gym.wrappers.vector.RecordVideo, VecVideoRecorder)
_SNAPSHOT = "get_state()"  # A key that is no attribute's name.


def capture_env(env: VecEnv) -> dict[str, Any]:
    """The state of every layer. Where the games themselves cannot be saved, the wrappers around them still are."""
    layers = list(all_layers(env))
    base = innermost(env)
    if isinstance(base, gym.Env | VectorEnv) and not isinstance(base, AsyncVectorEnv):
        with suppress(Exception):  # Whatever an env holds may refuse in its own way, and must not cost the checkpoint.
            return {"names": names_of(layers), "games": (True, _pickled(layers, layers))}
    # A Monitor follows one episode, and may refuse the reset that comes.
    wrappers = [layer for layer in layers if _is_wrapper(layer) and type(layer) is not Monitor]
    return {"names": names_of(layers), "games": (False, _pickled(wrappers, layers))}


def _pickled(chosen: list[Any], layers: list[Any]) -> bytes:
    """Pairs of a layer and its state. Wherever a layer is referred to, it is stored as its place in ``layers``."""
    states = [(layer, state_of(layer)) for layer in chosen]
    with suppress(Exception):
        return pickling.dumps(states, layers)
    # A wrapper keeps the files and connections that the new one has opened.
    states = [(layer, pickling.picklable(own, layers) if _is_wrapper(layer) else own) for layer, own in states]
    return pickling.dumps(states, layers)


def restore_env(env: VecEnv, state: dict[str, Any]) -> bool:
    """Put a capture's state into the layers of a new env. Returns whether the unfinished episodes came back too."""
    layers = list(all_layers(env))
    require_same_wrappers(state["names"], names_of(layers))
    has_episodes = False
    if state["games"] is not None:
        has_episodes, content = state["games"]
        for layer, own in reversed(pickling.loads(content, layers)):
            if _SNAPSHOT in own:
                layer.set_state(own[_SNAPSHOT])
            else:
                vars(layer).update(own)
    if not has_episodes:
        end_whole_games(env)
        warn_of_new_episodes()
    return has_episodes


def require_same_wrappers(saved: list[str], present: list[str]) -> None:
    if saved != present:
        saved, present = list(dict.fromkeys(saved)), list(dict.fromkeys(present))
        raise ValueError(f"The checkpoint's env was wrapped as {saved}, but this one as {present}.")


def warn_of_new_episodes() -> None:
    warnings.warn(
        "This env's games could not be saved, or were saved by another version of Python, "
        "so its episodes start anew and the resume is not exact.",
        stacklevel=4,
    )


def names_of(layers: list[Any]) -> list[str]:
    # An env from an id may be resumed with the same env from gymnasium.make.
    return ["DummyVecEnv" if isinstance(layer, DummyVecEnv) else type(layer).__name__ for layer in layers]


def _is_wrapper(layer: Any) -> bool:
    return isinstance(layer, gym.Wrapper | VectorWrapper | VecEnvWrapper)


def state_of(layer: Any) -> dict[str, Any]:
    if isinstance(layer, VectorEnv) and hasattr(layer, "get_state") and hasattr(layer, "set_state"):
        return {_SNAPSHOT: layer.get_state()}
    if isinstance(layer, _RECORDERS):
        return {}
    state = {name: value for name, value in pickling.attributes_of(layer).items() if name not in _NOT_STATE}
    if not isinstance(layer, gym.Env):  # A batch's bounds take megabytes, and never change.
        state = {name: value for name, value in state.items() if "observation_space" not in name}
    return state
