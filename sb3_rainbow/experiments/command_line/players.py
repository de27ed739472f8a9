"""What MODEL means on the command line: a run folder, a model file, a shipped agent or a solver."""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from sb3_rainbow import Task, evaluate, load_pretrained
from sb3_rainbow.evaluation import Evaluation
from sb3_rainbow.experiments import snake
from sb3_rainbow.experiments.env_ids import registered_spec
from sb3_rainbow.experiments.runs.folder import RunFolder
from sb3_rainbow.experiments.runs.model_files import load_model
from sb3_rainbow.experiments.runs.settings import RunSettings

_SOLVER_GAMES_AT_ONCE = 1024


def open_model(name: str, env_id: str | None, device: str) -> Any:
    """None for a solver."""
    path = RunFolder(Path(name)).model if Path(name).is_dir() else Path(name)
    if not path.is_file() and Path(f"{path}.zip").is_file():
        path = Path(f"{path}.zip")
    if path.is_file():
        folder = RunFolder(path.parent)
        is_of_a_run = path in (folder.model, folder.best_model, folder.checkpoint) and folder.settings_file.exists()
        return load_model(folder.read_settings() if is_of_a_run else RunSettings(), path, device)
    if name in snake.AGENTS:
        return load_pretrained(env_id or snake.DEFAULT_ENV, device=device, agent=snake.AGENTS[name])
    if name in snake.SOLVER_NAMES:
        return None
    raise FileNotFoundError(
        f"There is no model at {path}: give a run folder, a model file, a shipped agent ({', '.join(snake.AGENTS)}) "
        f"or a solver ({', '.join(snake.SOLVER_NAMES)})."
    )


@dataclass
class Player:
    """A model or a solver, and the task that it is to play."""

    task: Task
    model: Any = None
    solver: str = ""

    @classmethod
    def open(
        cls, name: str, env_id: str | None = None, env_kwargs: dict[str, Any] | None = None, device: str = "auto"
    ) -> Self:
        if env_id is not None:
            registered_spec(env_id)
        model = open_model(name, env_id, device)
        if model is None:
            return cls(Task(env_id or snake.DEFAULT_ENV, env_kwargs or {}), solver=name)
        task = model.task
        if env_kwargs and env_id in (None, task.id) and not task.copies_have_wrappers:
            task = task.by_id()  # A copy of an env takes no arguments.
        if task.refusal:
            if env_id is None:
                raise ValueError(f"The env of {name} cannot be rebuilt, as {task.refusal}: pass --env.")
            task = replace(task, id=env_id, problem=None)
        return cls(task.changed(env_id, **env_kwargs or {}), model)

    def evaluate(self, games: int, seed: int = 0, **options: Any) -> Evaluation:
        if self.model is not None:
            return evaluate(self.model, self.task, games, seed, **options)
        with closing(self.task.make_vector(min(max(games, 1), _SOLVER_GAMES_AT_ONCE))) as env:
            return evaluate(snake.solver(self.solver, env, seed), env, games, seed, **options)
