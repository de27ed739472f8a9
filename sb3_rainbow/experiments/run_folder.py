"""Where a run's files go."""

import csv
import io
import itertools
import json
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from stable_baselines3.common.logger import KVWriter

from sb3_rainbow.experiments.settings import RunSettings
from sb3_rainbow.files import write_text

STEPS_COLUMN = "time/total_timesteps"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, path: Path | None, settings: RunSettings) -> Self:
        """Claim ``path``, which must be new or empty; by default, the next free name under ``runs``."""
        if path is None:
            stem = re.sub(r"[^\w.-]", "_", settings.env)
            for number in itertools.count(1):
                path = Path("runs", f"{stem}-{number}")
                try:
                    path.mkdir(parents=True)
                    break
                except FileExistsError:
                    continue
        assert path is not None
        cls.require_unused(path)
        folder = cls(path)
        settings.save(folder.settings_file)
        return folder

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
    def log(self) -> Path:
        return self.path / "progress.csv"

    @property
    def hyperparameters(self) -> Path:
        """With the defaults filled in."""
        return self.path / "hyperparameters.json"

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

    def read_settings(self) -> RunSettings:
        if not self.settings_file.is_file():
            raise FileNotFoundError(f"{self.path} is not a run folder: it has no {self.settings_file.name}.")
        return RunSettings.load(self.settings_file)

    def read_evaluation(self) -> dict[str, Any]:
        return json.loads(self.evaluation.read_bytes())

    def read_log(self) -> list[dict[str, float]]:
        if not self.log.exists():
            return []
        with self.log.open(encoding="utf-8-sig", newline="") as file:
            return [{key: float(value) for key, value in row.items() if value} for row in csv.DictReader(file)]


class CsvLog(KVWriter):
    """Unlike SB3's CSV writer, this can carry on from earlier rows, and a kill cannot tear the file."""

    def __init__(self, path: Path, rows: list[dict[str, float]]) -> None:
        self._path, self.rows = path, rows

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        self.rows.append({**key_values, STEPS_COLUMN: step})
        text = io.StringIO()
        writer = csv.DictWriter(text, sorted({key for row in self.rows for key in row}), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.rows)
        write_text(self._path, text.getvalue())

    def close(self) -> None:
        pass
