"""Finding the env that an id names, and the preprocessing that its family is usually given."""

import importlib
import importlib.metadata
import re
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

_ATARI_PREPROCESSING = [
    "gymnasium.wrappers:RecordEpisodeStatistics",  # Innermost, so that the log has the unclipped scores.
    "gymnasium.wrappers:AtariPreprocessing",
    f"{__name__}:ClippedRewards",
    {"gymnasium.wrappers:FrameStackObservation": {"stack_size": 4}},
]


class ClippedRewards(gym.RewardWrapper):
    """Clips rewards to [-1, 1], in training alone."""

    training_only = True

    def reward(self, reward: Any) -> float:
        return min(1.0, max(-1.0, float(reward)))


def registered_spec(env_id: str) -> EnvSpec | None:
    """The spec of ``ID`` or ``MODULE:ID``. None leaves it to Gymnasium, which also takes an id with no version."""
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ValueError(f"env={env_id!r} needs {module}, installed or in the current folder ({error}).") from error
        if name not in gym.registry:  # Packages from before Gymnasium 1.0 wait to be called as plugins.
            for plugin in importlib.metadata.entry_points(group="gymnasium.envs"):
                if plugin.module.partition(".")[0] == module.partition(".")[0]:
                    plugin.load()()
    elif not any(name in (known, known.rpartition("-v")[0]) for known in gym.registry):
        _hint_at_its_package(name)
    return gym.registry.get(name)


def _depends_on_gym(package: str) -> bool:
    return any("gym" in requirement for requirement in importlib.metadata.requires(package) or ())


def _hint_at_its_package(env_id: str) -> None:
    family = "ale" if "NoFrameskip" in env_id else re.split(r"[/_-]", env_id.lower())[0]
    for module, packages in importlib.metadata.packages_distributions().items():
        if family in module.lower().split("_") and _depends_on_gym(packages[0]):
            raise ValueError(
                f"{env_id} is not registered, as its package is not imported: write it as {module}:{env_id}."
            )
    if family == "ale":
        raise ValueError(f'{env_id} needs pip install "snake-rainbow[atari]", and to be written as ale_py:{env_id}.')


def usual_preprocessing(env_id: str, env_kwargs: dict[str, Any]) -> dict[str, Any]:
    """Settings for a run that names no wrappers. Atari's follow Machado et al. 2018: a lost life ends no episode."""
    spec = registered_spec(env_id)
    if spec is None:
        return {}
    is_atari = str(spec.entry_point).startswith("ale_py")
    shows_pictures = (spec.kwargs | env_kwargs).get("obs_type") != "ram"
    if not (is_atari and shows_pictures):
        return {}
    return {"wrappers": _ATARI_PREPROCESSING, "env_kwargs": {"frameskip": 1} | env_kwargs}  # The wrapper skips.
