"""Saving and loading any SB3 algorithm's model, with the care that RainbowDQN takes over its own."""

import dataclasses
from pathlib import Path
from typing import Any

from sb3_rainbow import Task
from sb3_rainbow.common.files import atomic_write
from sb3_rainbow.common.optimizers import require_finite_weights
from sb3_rainbow.envs import normalising
from sb3_rainbow.experiments.runs.folder import reading
from sb3_rainbow.experiments.runs.settings import RunSettings


def current_task(model: Any) -> Task:
    """Bring the normalising statistics of the task that a run gave its model up to date. They are saved with it."""
    if model.env is not None:
        model.task = dataclasses.replace(model.task, statistics=normalising.statistics_of(model.env))
    return model.task


def save_model(model: Any, path: Path) -> None:
    require_finite_weights(model.policy)
    current_task(model)
    with atomic_write(path) as file:
        model.save(file)


def load_model(settings: RunSettings, path: Path, device: str, env: Any = None) -> Any:
    algorithm = settings.algorithm_class
    with reading(path, "mend that, or put a good copy in its place"):
        model = algorithm.load(path, env, device)
    if env is not None:
        normalising.start_from(env, model.task.statistics)
    return model
