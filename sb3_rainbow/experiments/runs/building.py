"""A run's task and model, from its settings."""

import functools
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import torch as th
from gymnasium import spaces
from gymnasium.vector import VectorWrapper
from stable_baselines3.common import vec_env
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from sb3_rainbow import GymnasiumVecEnv, HoldThenDecay, Task
from sb3_rainbow.envs.masks import MaskReader
from sb3_rainbow.experiments import snake
from sb3_rainbow.experiments.env_ids import registered_spec
from sb3_rainbow.experiments.runs import unused
from sb3_rainbow.experiments.runs.callbacks import reset_callback
from sb3_rainbow.experiments.runs.settings import RunSettings, merged, without_entry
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


def training_env(settings: RunSettings) -> vec_env.VecEnv:
    task = task_for(settings, training=True)
    games = snake.shaped(task.make_vector(settings.n_envs), settings)
    env = GymnasiumVecEnv(games, lazy_infos=settings.is_rainbow)
    for name, arguments in task.sb3_wrappers:
        env = getattr(vec_env, name)(env, **arguments)
    return env


def _default_policy(settings: RunSettings, space: spaces.Space) -> tuple[str, dict[str, Any]]:
    if isinstance(space, spaces.Dict):
        return "MultiInputPolicy", {}
    is_image = len(space.shape or ()) == 3
    return snake.board_policy(settings, space) or ("CnnPolicy" if is_image else "MlpPolicy", {})


class Built(NamedTuple):
    """A model, and its settings sorted by whether they take effect."""

    model: Any
    settings: RunSettings  # Those that take effect.
    unused: unused.Unused


@contextmanager
def naming_lack_of_memory() -> Iterator[None]:
    """torch reports it as a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        signs = ("DefaultCPUAllocator", "size calculation overflowed")
        if not (isinstance(error, th.OutOfMemoryError) or any(sign in str(error) for sign in signs)):
            raise
        raise MemoryError(
            "The network or its batch does not fit in memory: lower policy_kwargs.net_arch, n_atoms, batch_size or "
            f"n_envs. ({str(error).splitlines()[0]})"
        ) from error


def model_on(
    env: vec_env.VecEnv, settings: RunSettings, device: str, defaults: tuple[Any, dict[str, Any]] | None = None
) -> Built:
    """A new model. Arguments that it refuses as having no effect are left out, and reported.

    :param defaults: the policy and the arguments to use where the settings have none
    """
    arguments = with_code(settings.hyperparameters)
    if settings.peak_learning_rate is not None and arguments.get("learning_rate") is None:
        arguments["learning_rate"] = HoldThenDecay(settings.peak_learning_rate)
    if isinstance(arguments.get("train_freq"), list):  # JSON and TOML have no tuples.
        arguments["train_freq"] = tuple(arguments["train_freq"])
    policy = with_code(settings.policy, "policy")
    if defaults is not None:
        policy = policy or defaults[0]
        arguments = merged(defaults[1], arguments)
    elif policy is None:
        policy, policy_kwargs = _default_policy(settings, env.observation_space)
        arguments = merged({"policy_kwargs": policy_kwargs}, arguments)

    left_out: unused.Unused = {}
    while True:
        try:
            with naming_lack_of_memory():
                model = settings.algorithm_class(policy, env, seed=settings.seed, device=device, **arguments)
            return Built(model, settings.without(left_out), left_out)
        except AssertionError as error:  # How SB3's algorithms refuse their arguments.
            raise ValueError(f"{settings.algorithm_class.__name__} refuses these settings: {error}") from error
        except ValueError as error:
            name = unused.named_in(error, arguments)
            if name is None:
                raise
            left_out[name] = str(error)
            arguments = without_entry(arguments, name)


def build_model(settings: RunSettings, device: str = "auto") -> Any:
    return model_on(training_env(settings), settings, device).model


def check(settings: RunSettings, device: str, defaults: tuple[Any, dict[str, Any]] | None = None) -> Built:
    """Raises whatever is wrong with the settings, and finds those that have no effect. The model's env is closed."""
    for name in settings.hyperparameters.keys() & {"device", "seed", "_init_setup_model"}:
        raise ValueError(f"{name} is not among a run's hyperparameters: the command has --device and --seed.")
    left_out = unused.in_settings(settings)
    settings = settings.without(left_out)
    _require_the_same_spaces(settings)
    with closing(training_env(settings)) as env:
        model, settings, refused = model_on(env, settings, device, defaults)
        if settings.resets:
            reset_callback(model, settings).init_callback(model)
        if isinstance(model, OffPolicyAlgorithm):
            _require_an_update(model, settings)
        if getattr(model, "use_masking", False):
            MaskReader(model.env).current(model.env.reset())
    never_reached = unused.at_this_pace(model, settings)
    return Built(model, settings.without(never_reached), left_out | refused | never_reached)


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
    vector_steps = math.ceil(settings.steps / model.n_envs)
    if settings.is_rainbow:  # Unlike SB3's algorithms, it stops in mid-round, and starts once its buffer is full.
        rounds = vector_steps // frequency
        capacity = model.buffer_size // model.n_envs * model.n_envs
        warm_up = min(model.learning_starts, capacity - 1)
    else:
        rounds = math.ceil(vector_steps / frequency)
        warm_up = model.learning_starts
    if rounds * frequency * model.n_envs <= warm_up:
        raise ValueError(
            f"steps={settings.steps:,} allows no update, since the first {warm_up:,} only fill the buffer, and updates "
            f"come every {frequency * model.n_envs:,}: raise steps, or lower learning_starts."
        )
