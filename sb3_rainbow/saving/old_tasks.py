"""Tasks and captured envs as formats 1 to 3 saved them. Such a task was read off a live env, and plays as it did."""

import dataclasses
import io
import zlib
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_rainbow.envs import Task, capture, make_vector_env
from sb3_rainbow.envs.layers import sb3_layers
from sb3_rainbow.saving import foreign_code, old_names

_OLD_MODULE = "sb3_rainbow.envs.copies"


def task_from_saved(saved: dict[str, Any]) -> Task:
    """``Task.from_saved``, for a file of any format."""
    if saved["problem"] or "rest" not in saved:
        return Task.from_saved(saved)
    values = {name: value for name, value in saved.items() if name != "rest"}
    try:
        return task_from_fields(values | _Unpickler(io.BytesIO(saved["rest"])).load())
    except Exception as error:
        values["problem"] = f"its code could not be loaded ({error})"
        return Task(**values)


def task_from_fields(fields: dict[str, Any]) -> Task:
    """``Task(**fields)``, which may include the two that a task no longer has."""
    fields = dict(fields)
    attributes = fields.pop("attributes", {})
    vector_shape = fields.pop("vector_shape", None)
    task = Task(**fields)
    if not attributes and not vector_shape:
        return task
    setters = [partial(_with_attributes, attributes)] if attributes else []
    inner = dataclasses.replace(task, wrappers=[*setters, *task.wrappers])
    outer = Task(task.id, sb3_wrappers=task.sb3_wrappers, statistics=task.statistics, problem=task.problem)
    if vector_shape:
        return dataclasses.replace(
            outer, vector_copy=partial(_vector_env, inner, *vector_shape), copies_have_wrappers=True
        )
    return dataclasses.replace(outer, copies=[inner.make_single], copies_have_wrappers=bool(task.wrappers))


def _with_attributes(attributes: dict[str, Any], env: gym.Env) -> gym.Env:
    """:param attributes: the numbers, switches and text that the training env had"""
    own = vars(env.unwrapped)
    scalars = {name for name, value in own.items() if isinstance(value, bool | int | float | str | None)}
    different = {name: value for name, value in attributes.items() if name in scalars and own[name] != value}
    if different:
        env.reset()  # Some may be flags of what the first reset builds. The next one clears those of an episode.
        own.update(different)
    return env


def _vector_env(task: Task, num_envs: int, mode: AutoresetMode) -> VectorEnv:
    """In the size and mode that its vector wrappers were made for."""
    source: Any = task.spec or task.id
    if task.is_vector_only:
        env = gym.make_vec(source, num_envs, "vector_entry_point", **task.kwargs)
    else:
        env = make_vector_env(source, num_envs, task.wrappers, mode, **task.kwargs)
    for wrap in task.vector_wrappers:
        env = wrap(env)
    return env


class _Unpickler(old_names.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(__name__ if module == _OLD_MODULE else module, name)


class CopiedWrappers:
    """Calling it wraps a bare env. It holds two pickles: the wrappers' classes, and their states."""

    _content: bytes

    def __call__(self, env: Any) -> Any:
        content = io.BytesIO(zlib.decompress(self._content))
        layers = [env.unwrapped, *(kind.__new__(kind) for kind in old_names.load(content))]

        class Linker(old_names.Unpickler):
            def persistent_load(self, depth: int) -> Any:
                return layers[depth]

        for wrapper, state in zip(layers[1:], Linker(content).load(), strict=True):
            getattr(wrapper, "__setstate__", vars(wrapper).update)(state)
        return layers[-1]


def restore_env(env: VecEnv, state: dict[str, Any]) -> bool:
    """``capture.restore_env``, for a checkpoint of any format."""
    is_foreign = state.get("has_foreign_code", False)
    if "layers" not in state:
        return capture.restore_env(env, foreign_code.without_code(state, env) if is_foreign else state)
    layers = sb3_layers(env)
    capture.require_same_wrappers([name for name, _ in state["layers"]], capture.names_of(layers))
    has_episodes = state["games"] is not None
    match state["games"]:
        case None:
            capture.warn_of_new_episodes()
        case ("snapshot", snapshot):
            layers[-1].env.set_state(snapshot)
        case (attribute, pickled) if is_foreign:
            captured = foreign_code.capture_of_pickled_envs(pickled, layers[-1], attribute)
            has_episodes = capture.restore_env(layers[-1], captured)
        case (attribute, pickled):
            setattr(layers[-1], attribute, old_names.loads(pickled))
    for layer, (_, carried) in zip(layers, state["layers"], strict=True):
        vars(layer).update(carried)
    return has_episodes
