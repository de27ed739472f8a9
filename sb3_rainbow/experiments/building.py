"""A run's envs and model, from its settings."""

import dataclasses
import inspect
import json
import math
import re
from contextlib import closing
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from sb3_rainbow import GymnasiumVecEnv, HoldThenDecay
from sb3_rainbow.envs import make_single_env, make_vector_env
from sb3_rainbow.evaluation import evaluation_env
from sb3_rainbow.experiments import snake
from sb3_rainbow.experiments.run_callbacks import reset_callback
from sb3_rainbow.experiments.settings import RunSettings, merged
from sb3_rainbow.experiments.user_code import imported, with_code
from sb3_rainbow.hyperparameters import NAMES


def _wrappers(settings: RunSettings) -> list[tuple[Any, dict[str, Any]]]:
    wrappers = []
    for entry in settings.wrappers:
        name, arguments = next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else (entry, {})
        if not (isinstance(name, str) and isinstance(arguments, dict)):
            raise ValueError(
                f"wrappers has {entry!r}: write each as 'module:Name' or {{'module:Name': {{KEY: VALUE}}}}."
            )
        wrappers.append((imported("wrappers", name), with_code(arguments)))
    return wrappers


def single_env(settings: RunSettings, **kwargs: Any) -> gym.Env:
    env = make_single_env(settings.env, **settings.env_kwargs | kwargs)
    for wrapper, arguments in _wrappers(settings):
        env = wrapper(env, **arguments)
    return env


def _vector_env(settings: RunSettings, count: int, **kwargs: Any) -> VectorEnv:
    if not settings.wrappers:
        return make_vector_env(settings.env, count, **settings.env_kwargs | kwargs)
    makers = [lambda: single_env(settings, **kwargs)] * count
    return gym.vector.SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP)


def env_for_games(settings: RunSettings, games: int) -> VectorEnv:
    if settings.wrappers:
        return _vector_env(settings, min(games, 32))
    return evaluation_env(None, settings.env, games, **settings.env_kwargs)


def training_env(settings: RunSettings, steps_done: int = 0) -> Any:
    env = snake.shaped(_vector_env(settings, settings.n_envs, **settings.training_env_kwargs), settings, steps_done)
    return env if settings.is_rainbow else GymnasiumVecEnv(env)


def _default_policy(settings: RunSettings, space: spaces.Space) -> tuple[str, dict[str, Any]]:
    if isinstance(space, spaces.Dict):
        return "MultiInputPolicy", {}
    return snake.board_policy(settings, space) or ("CnnPolicy" if len(space.shape or ()) == 3 else "MlpPolicy", {})


def build_model(settings: RunSettings, device: str = "auto") -> Any:
    env, arguments = training_env(settings), with_code(settings.hyperparameters)
    if settings.peak_learning_rate is not None:
        arguments.setdefault("learning_rate", HoldThenDecay(settings.peak_learning_rate))
    if isinstance(arguments.get("train_freq"), list):  # JSON and TOML have no tuples.
        arguments["train_freq"] = tuple(arguments["train_freq"])
    policy = with_code(settings.policy, "policy")
    if policy is None:
        policy, defaults = _default_policy(settings, getattr(env, "single_observation_space", env.observation_space))
        arguments = merged({"policy_kwargs": defaults}, arguments)
    model = settings.algorithm_class(policy, env, seed=settings.seed, device=device, **arguments)
    name_the_task(model, settings)
    return model


def name_the_task(model: Any, settings: RunSettings) -> None:
    if settings.is_rainbow:
        model.env_recipe = {"id": settings.env, "kwargs": settings.env_kwargs}


def check_run(settings: RunSettings, device: str) -> dict[str, Any]:
    """Raise whatever is wrong with the settings, or return the hyperparameters with their defaults filled in."""
    if settings.training_env_kwargs:
        with single_env(settings) as scored, single_env(settings, **settings.training_env_kwargs) as trained:
            for name in ("observation_space", "action_space"):
                if getattr(scored, name) != getattr(trained, name):
                    raise ValueError(
                        f"training_env_kwargs={settings.training_env_kwargs} changes the {name.replace('_', ' ')}, "
                        "so the model could not be evaluated: put it in env_kwargs."
                    )
    if not settings.is_rainbow and settings.priming_gradient_steps:
        raise ValueError(f"priming_gradient_steps needs RainbowDQN, not algorithm={settings.algorithm!r}.")
    model = build_model(settings, device)
    with closing(model.env):
        if settings.resets:
            reset_callback(model, settings).init_callback(model)
        if isinstance(model, OffPolicyAlgorithm):
            _require_an_update(model, settings)
        return describe_hyperparameters(model, settings)


def _require_an_update(model: Any, settings: RunSettings) -> None:
    if not model.gradient_steps:
        raise ValueError("gradient_steps=0 allows no update: use 1 or more.")
    rollout = model.n_envs * (model.train_freq.frequency if model.train_freq.unit is TrainFrequencyUnit.STEP else 1)
    warm_up = min(model.learning_starts, model.buffer_size) if settings.is_rainbow else model.learning_starts
    if math.ceil(settings.steps / rollout) * rollout <= warm_up:
        raise ValueError(
            f"steps={settings.steps:,} allows no update, since the first {warm_up:,} only fill the buffer: "
            "raise steps, or lower learning_starts."
        )


def describe_hyperparameters(model: Any, settings: RunSettings) -> dict[str, Any]:
    """With the defaults filled in, as plain values."""
    if settings.is_rainbow:
        resolved = {name: getattr(model, name) for name in NAMES} | {"policy_kwargs": model.policy.architecture()}
    else:
        defaults = {name: each.default for name, each in inspect.signature(type(model)).parameters.items()}
        resolved = {
            name: value for name, value in defaults.items() if isinstance(value, int | float) and name[0] != "_"
        }
    resolved = merged(resolved, settings.hyperparameters)
    return _normalised(json.loads(json.dumps(resolved, default=repr)))


def _normalised(hyperparameters: dict[str, Any]) -> dict[str, Any]:
    """``train_freq`` in the form that the model takes, where the file has the repr of its unit."""
    match hyperparameters.get("train_freq"):
        case [count, str(unit)]:
            return hyperparameters | {"train_freq": [count, "episode"] if "episode" in unit else count}
    return hyperparameters


def changed_defaults(stored: dict[str, Any], today: dict[str, Any]) -> dict[str, Any]:
    """The stored hyperparameters that still exist, and that the same settings no longer give."""
    stored = _normalised(stored)
    names = (stored.keys() & today.keys()) - {"seed"}
    return {name: stored[name] for name in names if merged(today[name], stored[name]) != today[name]}


def build_as_stored(settings: RunSettings, stored: dict[str, Any], device: str) -> Any:
    """The model that a folder's settings stood for when it was made, whatever has become of the defaults."""
    if settings.is_rainbow and settings.algorithm is None:
        dropped = stored.keys() - {*NAMES, *inspect.signature(settings.algorithm_class).parameters}
        kept = {name: value for name, value in settings.hyperparameters.items() if name not in dropped}
        settings = dataclasses.replace(settings, hyperparameters=kept)
    model = build_model(settings, device)
    old = changed_defaults(stored, describe_hyperparameters(model, settings))
    if not old:
        return model
    model.env.close()
    if schedule := re.fullmatch(r"HoldThenDecay\(peak=(.+)\)", str(old.get("learning_rate"))):
        settings = dataclasses.replace(settings, peak_learning_rate=float(schedule[1]))
        del old["learning_rate"]
    return build_model(dataclasses.replace(settings, hyperparameters=merged(old, settings.hyperparameters)), device)
