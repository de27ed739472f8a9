"""Reading the task from a live env. Whatever could not be made again faithfully becomes the task's ``problem``."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from stable_baselines3.common import vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_rainbow.common import checks
from sb3_rainbow.envs import normalising
from sb3_rainbow.envs.adapter import GymnasiumVecEnv
from sb3_rainbow.envs.copies import CopiedWrappers, task_wrappers
from sb3_rainbow.envs.layers import autoreset_mode_of, sb3_layers, single_layers, vector_layers
from sb3_rainbow.envs.making import names_its_outcomes
from sb3_rainbow.envs.task import Task, is_plain

_HOW_IT_WAS_BATCHED = ("num_envs", "vectorization_mode", "vector_kwargs", "wrappers", "copy", "render_games")
_NORMALISER_SETTINGS = ("norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon", "norm_obs_keys")


class _Unfaithful(Exception):
    pass


def task_of(env: VecEnv) -> Task:
    *wrappers, base = sb3_layers(env)
    unknown: list[str] = []
    outer = {"sb3_wrappers": list(_sb3_wrappers(wrappers, unknown)), "statistics": normalising.statistics_of(env)}
    task = Task(None)
    try:
        if isinstance(base, GymnasiumVecEnv):
            task = _of_vector_env(base.env)
        elif isinstance(base, DummyVecEnv):
            task = _of_single_envs(base.envs)
        else:
            unknown.append(type(base).__name__)
        if unknown:
            raise _Unfaithful(f"its {unknown[0]} cannot be copied")
    except _Unfaithful as reason:
        task = Task(task.id, problem=str(reason))
    return dataclasses.replace(task, **outer)  # type: ignore[arg-type]


def _sb3_wrappers(wrappers: list[Any], unknown: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    for wrapper in reversed(wrappers):
        match type(wrapper):
            case vec_env.VecNormalize:
                yield "VecNormalize", {name: getattr(wrapper, name) for name in _NORMALISER_SETTINGS}
            case vec_env.VecFrameStack:
                stack = wrapper.stacked_obs
                yield "VecFrameStack", {"n_stack": stack.n_stack, "channels_order": _channels_order(stack)}
            case vec_env.VecTransposeImage:
                yield "VecTransposeImage", {"skip": wrapper.skip}
            case vec_env.VecExtractDictObs:
                yield "VecExtractDictObs", {"key": wrapper.key}
            case vec_env.VecMonitor | vec_env.VecCheckNan | vec_env.VecVideoRecorder:
                pass
            case _:
                unknown.append(type(wrapper).__name__)


def _channels_order(stack: Any) -> Any:
    if hasattr(stack, "sub_stacked_observations"):
        return {key: _channels_order(each) for key, each in stack.sub_stacked_observations.items()}
    return "first" if stack.channels_first else "last"


def _copied(layers: list[Any]) -> list[CopiedWrappers]:
    try:
        return [CopiedWrappers(layers)] if task_wrappers(layers) else []
    except Exception as error:
        raise _Unfaithful(f"its wrappers cannot be copied ({error})") from error


def _from_spec(base: Any, left_out: tuple[str, ...] = ()) -> Task:
    spec = base.spec
    if not isinstance(spec, EnvSpec):
        raise _Unfaithful(f"its {type(base).__name__} did not come from gymnasium.make or make_vec")
    kwargs = {name: each for name, each in spec.kwargs.items() if name not in (*left_out, "render_mode")}
    return Task(spec.id, kwargs, spec=dataclasses.replace(spec, kwargs={}))


def _attributes_of(base: Any) -> dict[str, Any]:
    public = {name: checks.plain(each) for name, each in vars(base).items() if not name.startswith("_")}
    return {name: each for name, each in public.items() if is_plain(each) and name not in ("render_mode", "closed")}


def _outline(layers: list[Any]) -> list[Any]:
    """What must be the same for single envs to count as one task."""

    def plain_values(table: dict[str, Any]) -> dict[str, Any]:
        return {name: each for name, each in table.items() if is_plain(each) or isinstance(each, np.generic)}

    spec = layers[-1].spec
    own = [(spec.id, plain_values(spec.kwargs))] if spec else []
    return own + [(type(each), plain_values(getattr(each, "_saved_kwargs", {}))) for each in task_wrappers(layers)]


def _of_single_envs(envs: list[gym.Env]) -> Task:
    layers, *others = map(single_layers, envs)
    if any(_outline(other) != _outline(layers) for other in others):
        raise _Unfaithful("its games were made with different arguments or wrappers")
    task, kept = _from_spec(layers[-1]), task_wrappers(layers)
    if [type(each) for each in kept] in ([], [gym.wrappers.TimeLimit]):
        kwargs, wrappers = {"max_episode_steps": kept[0]._max_episode_steps if kept else -1}, []
    else:
        kwargs = {"render_mode": "rgb_array"} if layers[-1].render_mode == "rgb_array" else {}  # Wrappers may read it.
        wrappers = _copied(layers)
    return dataclasses.replace(
        task, kwargs=task.kwargs | kwargs, wrappers=wrappers, attributes=_attributes_of(layers[-1])
    )


def _of_vector_env(env: VectorEnv) -> Task:
    layers = vector_layers(env)
    base = layers[-1]
    if isinstance(base, SyncVectorEnv):
        task = _of_single_envs(base.envs)
    elif isinstance(base, AsyncVectorEnv):
        if any(base.call("has_wrapper_attr", "obs_rms")):
            raise _Unfaithful("its normalising statistics are in other processes")
        task = _from_spec(base, _HOW_IT_WAS_BATCHED)
        task = dataclasses.replace(task, wrappers=base.spec.kwargs.get("wrappers", ()))  # type: ignore[union-attr]
    elif isinstance(base, CartPoleVectorEnv) or names_its_outcomes(base):  # Their single envs are the same game.
        task = _from_spec(base, (*_HOW_IT_WAS_BATCHED, "autoreset_mode", "disable_env_checker"))
        task = dataclasses.replace(task, attributes={} if names_its_outcomes(base) else _attributes_of(base))
    else:
        task = dataclasses.replace(_from_spec(base, ("num_envs", "vectorization_mode")), is_vector_only=True)
    if wrappers := _copied(layers):
        return dataclasses.replace(task, vector_wrappers=wrappers, vector_shape=(env.num_envs, autoreset_mode_of(base)))
    return task
