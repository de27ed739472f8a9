"""Everything that decides a run, as plain data."""

import dataclasses
import difflib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from sb3_rainbow import checks
from sb3_rainbow.files import FORMAT_VERSION, check_format_version, write_text
from sb3_rainbow.hyperparameters import NAMES

_TABLES = ("env_kwargs", "training_env_kwargs", "hyperparameters", "resets")
_COUNTS = {
    **dict.fromkeys(("steps", "n_envs", "checkpoint_every", "validation_games", "eval_games"), 1),
    **dict.fromkeys(("seed", "phase_in_steps", "priming_gradient_steps", "validations"), 0),
}


@dataclass(frozen=True)
class RunSettings:
    """One training run. docs/command-line.md explains each field."""

    env: str = "Snake-20x20-v0"
    steps: int = 150_000
    n_envs: int = 1
    seed: int = 0
    policy: str | None = None  # None: chosen from the observation space.
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    training_env_kwargs: dict[str, Any] = field(default_factory=dict)  # Never used in evaluation.
    lane_penalty: float = 0.0
    crash_penalty: float = 0.0
    phase_in_steps: int = 0
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    peak_learning_rate: float | None = None
    resets: dict[str, Any] = field(default_factory=dict)
    priming_gradient_steps: int = 0
    checkpoint_every: int = 5_000_000
    validations: int = 0
    validation_games: int = 64
    eval_games: int = 256

    def __post_init__(self) -> None:
        for name, lowest in _COUNTS.items():
            object.__setattr__(self, name, checks.whole_number(name, getattr(self, name), lowest))
        for name in ("lane_penalty", "crash_penalty"):
            checks.number(name, getattr(self, name), 0)
        if not isinstance(self.env, str):
            raise ValueError(f"env={self.env!r} is not allowed: use an id such as 'CartPole-v1'.")
        if self.peak_learning_rate is not None:
            checks.positive_number("peak_learning_rate", self.peak_learning_rate)
        for name in _TABLES:
            if not isinstance(getattr(self, name), dict):
                raise ValueError(f"{name}={getattr(self, name)!r} is not allowed: set its entries, as {name}.KEY.")

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """With ``changes`` merged in. Keys may be dotted, and a key that is no field is a hyperparameter."""
        values = dataclasses.asdict(self)
        for key, value in changes.items():
            path = key.split(".")
            if path[0] not in values:
                _refuse_misspelt_field(path[0], values)
                path.insert(0, "hyperparameters")
            for name in reversed(path):
                value = {name: value}
            values = _merged(values, value)
        return type(self)(**values)

    def save(self, path: Path) -> None:
        write_text(path, json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}, indent=2) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            values = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is not valid JSON ({error}).") from error
        check_format_version(values.pop("format_version", None), str(path))
        return cls().updated(values)


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, Mapping)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}


def _refuse_misspelt_field(name: str, fields: Mapping[str, Any]) -> None:
    close = difflib.get_close_matches(name, [*fields, *NAMES], n=1, cutoff=0.8)
    if close and close[0] in fields:
        raise ValueError(f"There is no setting {name!r}: did you mean {close[0]!r}?")
