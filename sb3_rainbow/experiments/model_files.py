"""Saving and loading any SB3 algorithm's model, with the care that RainbowDQN takes over its own."""

from pathlib import Path
from typing import Any

from sb3_rainbow.experiments.run_folder import reading
from sb3_rainbow.experiments.settings import RunSettings
from sb3_rainbow.files import atomic_write


def require_finite_weights(model: Any) -> None:
    if not all(weights.isfinite().all() for weights in model.policy.parameters()):
        raise FloatingPointError("The weights have diverged: lower the learning rate, or rescale the env's values.")


def save_model(model: Any, path: Path) -> None:
    require_finite_weights(model)
    with atomic_write(path) as file:
        model.save(file)


def load_model(settings: RunSettings, path: Path, device: str, env: Any = None) -> Any:
    algorithm = settings.algorithm_class
    with reading(path, "put a good copy in its place, or delete it"):
        return algorithm.load(path, env, device)
