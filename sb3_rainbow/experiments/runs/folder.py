"""Where a run's files go."""

import csv
import dataclasses
import itertools
import json
import pickle
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from sb3_rainbow.common.files import FORMAT_VERSION, check_format_version, write_text
from sb3_rainbow.experiments.runs.settings import RunSettings

STEPS_COLUMN = "time/total_timesteps"
STUDY_MANIFEST = "study.json"


@contextmanager
def reading(path: Path, remedy: str) -> Iterator[None]:
    """Names the file if what it holds cannot be understood."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, EOFError, csv.Error, pickle.PickleError) as error:
        message = str(error).replace(str(path), "it").rstrip(".")
        cause = f"it has no {message}" if isinstance(error, KeyError) else message
        raise ValueError(f"{path} cannot be read ({cause}): {remedy}.") from error


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent) + "\n")


def read_scores(path: Path, *other_keys: str) -> dict[str, Any]:
    """An evaluation, from its file."""
    with reading(path, "delete it to evaluate again"):
        evaluation = json.loads(path.read_bytes())
        for key in ("noise_off", "noise_on", *other_keys):
            if not isinstance(evaluation[key], dict | list):
                raise ValueError(f"{key} is {evaluation[key]!r}")
        return evaluation


@dataclass(frozen=True)
class RunFolder:
    """The files of one run."""

    path: Path

    @classmethod
    def create(cls, path: Path | None, settings: RunSettings) -> Self:
        folder = cls.claim(path, settings.env)
        folder.write_settings(settings)
        return folder

    @classmethod
    def claim(cls, path: Path | None, env_id: str) -> Self:
        """``path``, which must be new or empty; by default, the next free name under ``runs``."""
        if path is not None:
            cls.require_unused(path)
            return cls(path)
        stem = re.sub(r"[^\w.-]", "_", env_id)
        numbers = itertools.count(1)
        while True:
            path = Path("runs", f"{stem}-{next(numbers)}")
            with suppress(FileExistsError):
                path.mkdir(parents=True)
                return cls(path)

    @staticmethod
    def require_unused(path: Path) -> None:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise FileExistsError(f"{path} is already in use: choose another --out, or carry on with --resume.")

    @property
    def settings_file(self) -> Path:
        return self.path / "settings.json"

    @property
    def model(self) -> Path:
        return self.path / "model.zip"

    @property
    def best_model(self) -> Path:
        return self.path / "best_model.zip"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.zip"

    @property
    def replay_buffer(self) -> Path:
        """In place of the checkpoint, for algorithms that have none."""
        return self.path / "replay_buffer.pkl"

    @property
    def validations(self) -> Path:
        return self.path / "validations.json"

    @property
    def log(self) -> Path:
        return self.path / "progress.csv"

    @property
    def hyperparameters(self) -> Path:
        """With the defaults filled in."""
        return self.path / "hyperparameters.json"

    @property
    def origin(self) -> Path:
        """Names the model whose weights the run started from, if it did."""
        return self.path / "started_from.json"

    @property
    def learning_curve(self) -> Path:
        return self.path / "learning_curve.png"

    @property
    def gif(self) -> Path:
        return self.path / "game.gif"

    @property
    def is_in_a_study(self) -> bool:
        """A study keeps its runs as VARIANT/seed-N."""
        path = self.path.resolve()
        return path.name.startswith("seed-") and (path.parent.parent / STUDY_MANIFEST).exists()

    def lock(self, timeout: float) -> AbstractContextManager[Any]:
        """Keeps two processes from training in one folder."""
        try:
            return FileLock(self.path / ".lock").acquire(timeout)
        except Timeout:
            raise FileExistsError(f"Another process is training in {self.path}: stop it first.") from None

    @property
    def evaluation(self) -> Path:
        """Written last, so it marks a finished run."""
        return self.path / "evaluation.json"

    @property
    def has_checkpoint(self) -> bool:
        return self.checkpoint.exists() or self.replay_buffer.exists()

    def remove_checkpoint(self) -> None:
        self.checkpoint.unlink(missing_ok=True)
        self.replay_buffer.unlink(missing_ok=True)

    def write_settings(self, settings: RunSettings) -> None:
        write_json(self.settings_file, {"format_version": FORMAT_VERSION, **dataclasses.asdict(settings)})

    def read_settings(self) -> RunSettings:
        if not self.settings_file.is_file():
            raise FileNotFoundError(f"{self.path} is not a run folder: it has no {self.settings_file.name}.")
        with reading(self.settings_file, "mend it, or start a new run"):
            values = json.loads(self.settings_file.read_bytes())
            check_format_version(values["format_version"], "it")
            del values["format_version"]
            return RunSettings().updated(values)

    def read_hyperparameters(self) -> dict[str, Any]:
        if not self.hyperparameters.exists():
            return {}
        with reading(self.hyperparameters, "delete it to carry on with today's defaults"):
            return {**json.loads(self.hyperparameters.read_bytes())}

    def read_validations(self, up_to_step: int) -> list[dict[str, Any]]:
        if not self.validations.exists():
            return []
        with reading(self.validations, "delete it to carry on without them"):
            return [each for each in json.loads(self.validations.read_bytes()) if each["steps"] <= up_to_step]

    def read_evaluation(self) -> dict[str, Any]:
        return read_scores(self.evaluation, "training", "validation")

    def read_log(self) -> list[dict[str, float]]:
        if not self.log.exists():
            return []
        with reading(self.log, "mend it, or delete it to carry on without it"):
            # A last line with no end is being written, or was when the run was killed.
            lines = self.log.read_text(encoding="utf-8-sig").split("\n")[:-1]
            if lines and STEPS_COLUMN not in next(csv.reader(lines)):
                raise KeyError(STEPS_COLUMN)
            rows = ({key: float(value) for key, value in row.items() if value} for row in csv.DictReader(lines))
            return [row for row in rows if STEPS_COLUMN in row]
