"""Snake's envs, which their arguments describe in full. That keeps a saved task small, and its games compiled."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.error import ResetNeeded

from snake_gym.config import SnakeConfig
from snake_gym.env import SnakeEnv
from snake_gym.vector_env import SnakeVectorEnv

_IDS = ("Snake-20x20-v0", "Snake-10x10-v0", "Snake-6x6-v0")


def is_native(env: Any) -> bool:
    """Whether it is one of Snake's two envs itself. A subclass may have rules of its own."""
    return type(env) in (SnakeEnv, SnakeVectorEnv)


def steps_natively(env: Any) -> bool:
    """Whether it is Snake's vector env itself, with its own ``step``."""
    return type(env) is SnakeVectorEnv and "step" not in vars(env)


def arguments_of(env: Any, has_training_wrappers: bool = False) -> tuple[str, dict[str, Any]] | None:
    """The id and keywords that make this bare env again. None if it is no Snake, or was changed after it was made.

    :param has_training_wrappers: they choose the boards' sizes, which are then no part of the task
    """
    if not is_native(env) or any(map(callable, vars(env).values())):
        return None
    config = env.batch.config
    rules = env.batch.rules
    if rules != config.rules(rules.max_episode_steps):
        return None
    if not has_training_wrappers and not _has_full_boards(env):
        return None
    env_id = env.spec.id if env.spec is not None and env.spec.id in _IDS else _IDS[0]
    defaults = vars(SnakeConfig(**gym.spec(env_id).kwargs))
    kwargs = {name: value for name, value in vars(config).items() if value != defaults[name]}
    if rules.max_episode_steps:
        kwargs["max_episode_steps"] = rules.max_episode_steps
    return env_id, kwargs


def _has_full_boards(env: Any) -> bool:
    config = env.batch.config
    try:
        games = env.batch.games
    except ResetNeeded:
        started = copy.deepcopy(env.batch)
        started.reset(0, {})
        games = started.games
    return bool(((games.snakes["next_height"] == config.height) & (games.snakes["next_width"] == config.width)).all())


def maker_of(env: Any, env_id: str, kwargs: dict[str, Any]) -> Callable[[], Any]:
    """What makes a bare env of the kind and size of ``env``, for wrappers that were made for that one."""
    if isinstance(env, SnakeVectorEnv):
        return partial(gym.make_vec, env_id, env.num_envs, autoreset_mode=env.autoreset_mode, **kwargs)
    return partial(_bare_single_env, env_id, kwargs)


def _bare_single_env(env_id: str, kwargs: dict[str, Any]) -> gym.Env:
    return gym.make(env_id, render_mode="rgb_array", **kwargs).unwrapped
