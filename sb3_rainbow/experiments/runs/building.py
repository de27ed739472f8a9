"""A run's task and model, from its settings."""

import functools
import math
from contextlib import closing
from typing import Any

from gymnasium import spaces
from gymnasium.vector import VectorWrapper
from stable_baselines3.common import vec_env
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from sb3_rainbow import GymnasiumVecEnv, HoldThenDecay, Task
from sb3_rainbow.envs.masks import MaskReader
from sb3_rainbow.experiments import snake
from sb3_rainbow.experiments.env_ids import registered_spec
from sb3_rainbow.experiments.runs.callbacks import reset_callback
from sb3_rainbow.experiments.runs.settings import RunSettings, merged
from sb3_rainbow.experiments.user_code import imported, name_and_arguments, with_code


def task_for(settings: RunSettings, training: bool = False) -> Task:
    single: list[Any] = []
    vector: list[Any] = []
    sb3: list[tuple[str, dict[str, Any]]] = []
    for name, arguments in (name_and_arguments("wrappers", entry) for entry in settings.wrappers or ()):
        wrapper = imported("wrappers", name)
        bases = getattr(wrapper, "__mro__", ())
        if getattr(wrapper, "training_only", False) and not training:
            continue
        if vec_env.VecEnvWrapper in bases:
            if not wrapper.__module__.startswith(vec_env.__name__):
                raise ValueError(f"wrappers has {name!r}, which is not one of SB3's own: make it a Gymnasium wrapper.")
            sb3.append((wrapper.__name__, arguments))
        elif sb3 or (vector and VectorWrapper not in bases):
            raise ValueError(f"wrappers has {name!r} too late: list single envs' first, then vector envs', then SB3's.")
        else:
            (vector if VectorWrapper in bases else single).append(functools.partial(wrapper, **arguments))
    kwargs = settings.env_kwargs | (settings.training_env_kwargs if training else {})
    spec = registered_spec(settings.env)  # Kept for another package's env, which the model's user may not import.
    return Task(
        settings.env, kwargs, single, spec if ":" in settings.env else None, vector_wrappers=vector, sb3_wrappers=sb3
    )


def training_env(settings: RunSettings, steps_done: int = 0) -> vec_env.VecEnv:
    task = task_for(settings, training=True)
    games = snake.shaped(task.make_vector(settings.n_envs), settings, steps_done)
    env = GymnasiumVecEnv(games, lazy_infos=settings.is_rainbow)
    return functools.reduce(lambda inner, each: getattr(vec_env, each[0])(inner, **each[1]), task.sb3_wrappers, env)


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
        policy, defaults = _default_policy(settings, env.observation_space)
        arguments = merged({"policy_kwargs": defaults}, arguments)
    return settings.algorithm_class(policy, env, seed=settings.seed, device=device, **arguments)


def checked_model(settings: RunSettings, device: str) -> Any:
    """Raises whatever is wrong with the settings. The model's env is closed."""
    if settings.priming_gradient_steps and not settings.is_rainbow:
        raise ValueError(f"priming_gradient_steps needs RainbowDQN, not algorithm={settings.algorithm!r}.")
    _require_the_same_spaces(settings)
    model = build_model(settings, device)
    with closing(model.env):
        if settings.resets:
            reset_callback(model, settings).init_callback(model)
        if isinstance(model, OffPolicyAlgorithm):
            _require_an_update(model, settings)
        if getattr(model, "use_masking", False):
            MaskReader(model.env).current(model.env.reset())
    return model


def _require_the_same_spaces(settings: RunSettings) -> None:
    with closing(task_for(settings).make(1)) as scored, closing(task_for(settings, training=True).make(1)) as trained:
        for name in ("observation_space", "action_space"):
            if getattr(scored, name) != getattr(trained, name):
                raise ValueError(
                    f"training_env_kwargs, or a training-only wrapper, changes the {name.replace('_', ' ')}, so the "
                    "model could not be evaluated: use env_kwargs, or a wrapper that evaluation keeps."
                )


def _require_an_update(model: Any, settings: RunSettings) -> None:
    if not model.gradient_steps:
        raise ValueError("gradient_steps=0 allows no update: use 1 or more.")
    frequency = model.train_freq.frequency if model.train_freq.unit is TrainFrequencyUnit.STEP else 1
    rounds = math.ceil(settings.steps / model.n_envs) / frequency
    # RainbowDQN stops in mid-round, and starts once its buffer is full. SB3's algorithms do neither.
    rounds = math.floor(rounds) if settings.is_rainbow else math.ceil(rounds)
    warm_up = (
        min(model.learning_starts, model.buffer_size // model.n_envs * model.n_envs - 1)
        if settings.is_rainbow
        else model.learning_starts
    )
    if rounds * frequency * model.n_envs <= warm_up:
        raise ValueError(
            f"steps={settings.steps:,} allows no update, since the first {warm_up:,} only fill the buffer, and updates "
            f"come every {frequency * model.n_envs:,}: raise steps, or lower learning_starts."
        )
