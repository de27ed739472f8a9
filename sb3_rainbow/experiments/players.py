"""What MODEL means on the command line: a run folder, a model file, "pretrained" or a solver's name."""

import dataclasses
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sb3_rainbow import RainbowDQN, evaluate, load_pretrained
from sb3_rainbow.experiments import snake
from sb3_rainbow.experiments.building import env_for_games
from sb3_rainbow.experiments.model_files import load_model
from sb3_rainbow.experiments.run_folder import RunFolder
from sb3_rainbow.experiments.settings import RunSettings
from sb3_rainbow.results import Evaluation


@dataclass
class Player:
    """A model or a solver, and the settings that say which env it plays."""

    settings: RunSettings
    model: Any = None
    solver: str = ""

    @classmethod
    def open(
        cls, name: str, env_id: str | None = None, env_kwargs: dict[str, Any] | None = None, device: str = "auto"
    ) -> "Player":
        player = cls._on_its_own_env(name, env_id, device)
        own = player.settings
        kept = own.env_kwargs if env_id in (None, own.env) else {}
        player.settings = dataclasses.replace(own, env=env_id or own.env, env_kwargs=kept | (env_kwargs or {}))
        return player

    @classmethod
    def _on_its_own_env(cls, name: str, env_id: str | None, device: str) -> "Player":
        path = RunFolder(Path(name)).model if Path(name).is_dir() else Path(name)
        if not path.is_file() and Path(f"{path}.zip").is_file():
            path = Path(f"{path}.zip")
        if not path.is_file():
            if name in snake.SOLVER_NAMES:
                return cls(RunSettings(), solver=name)
            if name == "pretrained":
                return cls(RunSettings(), load_pretrained(env_id or snake.DEFAULT_ENV, device=device))
            raise FileNotFoundError(
                f"There is no model at {path}: give a run folder, a model file, 'pretrained' or a solver "
                f"({', '.join(snake.SOLVER_NAMES)})."
            )
        folder = RunFolder(path.parent)
        if path in (folder.model, folder.best_model, folder.checkpoint) and folder.settings_file.exists():
            settings = folder.read_settings()
            return cls(settings, load_model(settings, path, device))
        model = RainbowDQN.load(path, device=device)
        recipe = model.env_recipe or {"id": env_id, "kwargs": {}}
        if recipe["id"] is None:
            raise ValueError(f"{path} does not know its env's id: pass --env.")
        return cls(RunSettings(recipe["id"], env_kwargs=recipe["kwargs"]), model)

    def on(self, env: Any, seed: int) -> Any:
        """Something with ``predict`` or ``act``, ready for ``env``."""
        return self.model or snake.solver(self.solver, env, seed)

    def evaluate(self, games: int, seed: int = 0, **options: Any) -> Evaluation:
        with closing(env_for_games(self.settings, max(games, 1))) as env:
            return evaluate(self.on(env, seed), env, games, seed, **options)
