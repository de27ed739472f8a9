"""True copies of live envs, with all that was set on them, drawn by them or wrapped around them."""

import dataclasses
import io
import random
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers as single
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers import vector
from stable_baselines3.common.monitor import Monitor

from sb3_rainbow.envs import pickling, snakes
from sb3_rainbow.envs.layers import all_layers, comes_from, is_atari_vector_env

MONITORS = (Monitor, single.RecordEpisodeStatistics, vector.RecordEpisodeStatistics)
# These check, show or film games, and change nothing in them.
_OBSERVERS = (
    *(single.PassiveEnvChecker, single.OrderEnforcing, single.RenderCollection),
    *(single.HumanRendering, single.RecordVideo, vector.HumanRendering, vector.RecordVideo),
)
# Their C++ parts cannot be pickled, but each reset builds those anew from the env's Python attributes.
_ENGINES = ("ale_py", "gymnasium.envs.box2d")


def task_wrappers(layers: Sequence[Any]) -> list[Any]:
    """Those of a chain's wrappers that shape the task, outermost first."""
    kept = [wrapper for wrapper in layers[:-1] if not _is_left_out(wrapper)]
    while kept and isinstance(kept[0], MONITORS):  # One further in knows the return under the others.
        del kept[0]
    return kept


def is_training_only(layer: Any) -> bool:
    return isinstance(layer, gym.Wrapper | gym.vector.VectorWrapper) and getattr(layer, "training_only", False)


def _is_left_out(layer: Any) -> bool:
    return isinstance(layer, _OBSERVERS) or is_training_only(layer)


def runs_an_engine(env: Any) -> bool:
    return isinstance(env, gym.Env) and not isinstance(env, gym.Wrapper) and comes_from(env, *_ENGINES)


class EnvCopy:
    """Each call gives a new copy of a single or vector env as it was, less the wrappers that are no part of the task.

    :param layers: the env's chain, outermost first
    """

    def __init__(self, layers: Sequence[Any]) -> None:
        wrappers = task_wrappers(layers)
        outermost = wrappers[0] if wrappers else layers[-1]
        file = io.BytesIO()
        pickler = _TaskPickler(file, has_training_wrappers=any(map(is_training_only, all_layers(layers[0]))))
        pickler.dump(outermost)
        self.content = file.getvalue()
        self.classes = pickler.shared

    def __call__(self) -> Any:
        try:
            return pickling.loads(self.content, self.classes)
        except Exception as error:
            raise ValueError(f"The model's env cannot be copied ({error}): pass env=.") from error


class _TaskPickler(pickling.EnvPickler):
    def __init__(self, file: io.BytesIO, has_training_wrappers: bool) -> None:
        super().__init__(file, shared=[])
        self._has_training_wrappers = has_training_wrappers

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, type):  # Unpickling a class that a script defines would rewrite the live one.
            self.share(value)
        return super().persistent_id(value)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            return _new_generator, (type(value),)
        if not isinstance(value, gym.Env | VectorEnv):
            return super().reducer_override(value)
        env: Any = value
        if _is_left_out(env):
            return _itself, (env.env,)
        if type(env) is Monitor:  # A new one, without the file and the history.
            return Monitor, (env.env,)
        if arguments := snakes.arguments_of(env, self._has_training_wrappers):
            return snakes.maker_of(env, *arguments), ()
        if is_atari_vector_env(env):  # Nothing in it can be set after it is made.
            return gym.make_vec, (_spec_of(env),)
        if runs_an_engine(env):
            attributes = pickling.picklable_attributes(env) | _unseen(env)
            return pickling.with_attributes((_new_engine, (_spec_of(env), _atari_settings(env))), attributes)
        changes = {"env_fns": []} if isinstance(env, SyncVectorEnv) else _unseen(env)
        if changes or comes_from(env, "gymnasium.envs"):
            return pickling.with_attributes((pickling.blank, (type(env),)), pickling.attributes_of(env) | changes)
        return super().reducer_override(env)


def _unseen(env: Any) -> dict[str, Any]:
    """What keeps a copy from opening a window."""
    return {"render_mode": None} if vars(env).get("render_mode") == "human" else {}


def _itself(env: Any) -> Any:
    return env


def _new_generator(kind: type) -> Any:
    """An env may draw from a generator that ``reset(seed=...)`` leaves alone. Its copies must not all play one game."""
    seed = int(np.random.randint(2**31))
    return np.random.default_rng(seed) if kind is np.random.Generator else kind(seed)


def _spec_of(env: Any) -> EnvSpec:
    if not isinstance(env.spec, EnvSpec):
        raise TypeError(f"its {type(env).__name__} did not come from gymnasium.make or make_vec")
    kwargs = {name: value for name, value in env.spec.kwargs.items() if name != "render_mode"}
    return dataclasses.replace(env.spec, kwargs=kwargs)


def _atari_settings(env: Any) -> list[Any]:
    """What can be set on the emulator itself, and changes the game."""
    if not comes_from(env, "ale_py"):
        return []
    state = env.ale.cloneState()
    return [
        state.getCurrentMode(),
        state.getDifficulty(),
        env.ale.getFloat("repeat_action_probability"),
        *(env.ale.getInt(name) for name in ("frame_skip", "max_num_frames_per_episode")),
        *(env.ale.getBool(name) for name in ("color_averaging", "truncate_on_loss_of_life")),
    ]


def _new_engine(spec: EnvSpec, atari_settings: list[Any]) -> gym.Env:
    env = gym.make(spec).unwrapped
    if _atari_settings(env) != atari_settings:
        raise ValueError("its emulator's settings were changed after it was made")
    return env
