"""What MODEL means on the command line: a run folder, a model file, "pretrained" or a solver's name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sb3_rainbow import RainbowDQN, load_pretrained
from sb3_rainbow.experiments.run_folder import RunFolder
from sb3_rainbow.experiments.settings import RunSettings
from snake_gym.solvers import SOLVERS


@dataclass
class Player:
    """A model or a solver, and the env that it is to play."""

    env_id: str
    env_kwargs: dict[str, Any]
    model: RainbowDQN | None = None
    solver: str = ""

    @classmethod
    def open(cls, name: str, env_id: str | None, env_kwargs: dict[str, Any], device: str) -> "Player":
        path = RunFolder(Path(name)).model if Path(name).is_dir() else Path(name)
        if not (path.is_file() or Path(f"{path}.zip").is_file()):
            env_id = env_id or RunSettings.env
            if name in SOLVERS:
                return cls(env_id, env_kwargs, solver=name)
            if name == "pretrained":
                return cls(env_id, env_kwargs, load_pretrained(env_id, device=device))
            raise FileNotFoundError(
                f"There is no model at {path}: give a run folder, a model file, 'pretrained' or a solver "
                f"({', '.join(SOLVERS)})."
            )
        model = RainbowDQN.load(path, device=device)
        recipe = model.env_recipe or {"id": None}
        if env_id is None and recipe["id"] is None:
            raise ValueError(f"{path} does not know its env's id: pass --env.")
        if env_id in (None, recipe["id"]):
            return cls(recipe["id"], recipe["kwargs"] | env_kwargs, model)
        return cls(env_id, env_kwargs, model)

    def on(self, env: Any, seed: int) -> Any:
        """Something with ``predict`` or ``act``, ready for ``env``."""
        return self.model or SOLVERS[self.solver](env, seed)
