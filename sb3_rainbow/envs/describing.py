"""The task of a live env: true copies of it, or an id where that is shown to give the same games, or a refusal."""

import dataclasses
from typing import Any

import gymnasium as gym
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from stable_baselines3.common import vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_rainbow.common import generators
from sb3_rainbow.envs import normalising, snakes, specs
from sb3_rainbow.envs.adapter import GymnasiumVecEnv
from sb3_rainbow.envs.copying import EnvCopy, is_training_only, task_wrappers
from sb3_rainbow.envs.layers import innermost, is_atari_vector_env, sb3_layers, single_layers, vector_layers
from sb3_rainbow.envs.making import EnvFromId
from sb3_rainbow.envs.task import Task
from sb3_rainbow.envs.tuples import VecFlattenTuple

_MAX_COPIED_BYTES = 2**29
_NORMALISER_SETTINGS = ("norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon", "norm_obs_keys")
# These only watch, except for the last, which Task.complete puts back.
_SB3_LEFT_OUT = (vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder, VecFlattenTuple)
_SB3_REMAKEABLE = (vec_env.VecNormalize, vec_env.VecFrameStack, vec_env.VecTransposeImage, vec_env.VecExtractDictObs)


def task_of(env: VecEnv) -> Task:
    """It never raises, and leaves ``env`` alone. What cannot be played again becomes the task's ``problem``."""
    *wrappers, base = sb3_layers(env)
    wrappers = [
        wrapper
        for wrapper in reversed(wrappers)
        if type(wrapper) not in _SB3_LEFT_OUT and not getattr(type(wrapper), "training_only", False)
    ]
    stated_id = base.env_id if isinstance(base, EnvFromId) else None
    try:
        with generators.restored():
            task = _of_games(base)
    except Exception as error:  # Whatever an env holds may refuse to be copied, in its own way.
        task = Task(stated_id) if stated_id else Task(_id_of(env), problem=f"it cannot be copied ({error})")
    for wrapper in wrappers:
        if type(wrapper) not in _SB3_REMAKEABLE:
            task = Task(task.id, problem=f"its {type(wrapper).__name__} cannot be copied")
    return dataclasses.replace(
        task,
        stated_id=stated_id,
        sb3_wrappers=[_name_and_keywords(wrapper) for wrapper in wrappers if isinstance(wrapper, _SB3_REMAKEABLE)],
        statistics=normalising.statistics_of(env),
    )


def _id_of(env: Any) -> str | None:
    spec = getattr(innermost(env), "spec", None)
    return spec.id if isinstance(spec, EnvSpec) else None


def _of_games(base: Any) -> Task:
    if isinstance(innermost(base), SubprocVecEnv | AsyncVectorEnv):
        return Task(_id_of(base), problem="its games are in other processes")
    if type(base) in (DummyVecEnv, EnvFromId):
        return _of_single_envs(base.envs)
    if type(base) is GymnasiumVecEnv:
        return _of_vector_env(base.env)
    return Task(None, problem=f"its {type(base).__name__} cannot be copied")


def _of_single_envs(envs: list[gym.Env]) -> Task:
    chains = [single_layers(env) for env in envs]
    if task := _of_single_snakes(chains):
        return task
    copies = []
    copied_bytes = 0
    for layers in chains:
        copies.append(EnvCopy(layers))
        copied_bytes += len(copies[-1].content)
        if copied_bytes > _MAX_COPIED_BYTES:
            raise ValueError("it is too large")
    has_wrappers = any(specs.time_limit_of(layers) is None for layers in chains)
    return Task(_id_of(envs[0]), copies=copies, copies_have_wrappers=has_wrappers)


def _of_single_snakes(chains: list[list[Any]]) -> Task | None:
    """Their task, if they are all one game of Snake, under no wrapper but a time limit."""
    task = None
    for layers in chains:
        arguments = snakes.arguments_of(layers[-1], any(map(is_training_only, layers)))
        if arguments is None or (limit := specs.time_limit_of(layers)) is None:
            return None
        env_id, kwargs = arguments
        own = Task(env_id, kwargs if limit == -1 else kwargs | {"max_episode_steps": limit})
        if task not in (None, own):
            return None
        task = own
    return task


def _of_vector_env(env: VectorEnv) -> Task:
    layers = vector_layers(env)
    base = layers[-1]
    has_wrappers = bool(task_wrappers(layers))
    if not has_wrappers:
        if type(base) is SyncVectorEnv:
            return _of_single_envs(base.envs)
        if arguments := snakes.arguments_of(base, any(map(is_training_only, layers))):
            return Task(*arguments)
        if is_atari_vector_env(base) and base.spec is not None:
            return _from_spec(base.spec, is_vector_only=True)
    copy = EnvCopy(layers)
    # Its single env is the same game, and gives each game a seed of its own.
    if not has_wrappers and type(base) is CartPoleVectorEnv and specs.is_as_made(copy()):
        return _from_spec(base.spec)
    return Task(_id_of(env), vector_copy=copy, copies_have_wrappers=has_wrappers or isinstance(base, SyncVectorEnv))


def _from_spec(spec: Any, is_vector_only: bool = False) -> Task:
    kwargs = specs.keywords_of(spec)
    return Task(spec.id, kwargs, spec=dataclasses.replace(spec, kwargs={}), is_vector_only=is_vector_only)


def _name_and_keywords(wrapper: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(wrapper, vec_env.VecNormalize):
        return "VecNormalize", {name: getattr(wrapper, name) for name in _NORMALISER_SETTINGS}
    if isinstance(wrapper, vec_env.VecFrameStack):
        stack = wrapper.stacked_obs
        return "VecFrameStack", {"n_stack": stack.n_stack, "channels_order": _channels_order(stack)}
    if isinstance(wrapper, vec_env.VecTransposeImage):
        return "VecTransposeImage", {"skip": wrapper.skip}
    return "VecExtractDictObs", {"key": wrapper.key}


def _channels_order(stack: Any) -> Any:
    if hasattr(stack, "sub_stacked_observations"):
        return {key: _channels_order(part) for key, part in stack.sub_stacked_observations.items()}
    return "first" if stack.channels_first else "last"
