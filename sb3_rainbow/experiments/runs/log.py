"""What a run logs: scores and wall time, to progress.csv and TensorBoard."""

import csv
import io
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Self

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter, Logger, TensorBoardOutputFormat

from sb3_rainbow.common.files import write_text
from sb3_rainbow.envs import innermost, names_its_outcomes
from sb3_rainbow.experiments import snake
from sb3_rainbow.experiments.runs.folder import STEPS_COLUMN, RunFolder

ProgressReport = Callable[[int, float], None]  # Steps so far, and the mean score of recent games.
_COLUMNS = {
    # Running totals, from which any window's mean follows exactly.
    "games": "rollout/games",
    "score_sum": "rollout/score_sum",
    "record": "rollout/score_record",
    "seconds": "time/training_seconds",
}


def score_text(score: float) -> str:
    """With at least three significant digits, so that small scores can be told apart."""
    if math.isnan(score):
        return "-"
    return f"{score:,.1f}" if abs(score) >= 10 else f"{score:.3g}"


@dataclass
class Totals:
    """What a run has seen, over all its resumes."""

    games: int = 0
    score_sum: float = 0.0
    record: float = -math.inf
    seconds: float = 0.0
    recent_scores: list[float] = field(default_factory=list)

    @classmethod
    def from_log(cls, rows: list[dict[str, float]]) -> Self:
        latest: dict[str, Any] = {}
        for row in rows:
            latest |= {name: row[column] for name, column in _COLUMNS.items() if column in row}
        return cls(**latest)


class Tracker(BaseCallback):
    """Adds each finished game and each step's wall time to ``totals``, and calls ``report`` after every step."""

    def __init__(self, report: ProgressReport, totals: Totals) -> None:
        super().__init__()
        self._report = report
        self.totals = totals
        self._recent_mean = math.nan

    def _init_callback(self) -> None:
        self._last_time = time.perf_counter()
        self._keeps_score = names_its_outcomes(self.training_env.unwrapped)
        self._add([])

    def _add(self, scores: list[float]) -> None:
        totals = self.totals
        window = max(100, self.training_env.num_envs)
        totals.recent_scores = (totals.recent_scores + scores)[-window:]
        totals.record = max([totals.record, *scores])
        totals.games += len(scores)
        totals.score_sum += sum(scores)
        if totals.recent_scores:
            self._recent_mean = sum(totals.recent_scores) / len(totals.recent_scores)

    def _on_step(self) -> bool:
        now = time.perf_counter()
        self.totals.seconds += now - self._last_time
        self._last_time = now
        ended = self.locals["dones"].nonzero()[0].tolist()
        if ended:
            infos = [self.locals["infos"][env] for env in ended]
            if self._keeps_score:
                self._add([info["score"] for info in infos])
            else:  # A wrapper may end an episode, as at the loss of a life, while the game goes on.
                self._add([float(info["episode"]["r"]) for info in infos if "episode" in info])
        self._report(self.num_timesteps, self._recent_mean)
        return True

    def figures(self) -> dict[str, float]:
        figures = {key: getattr(self.totals, name) for name, key in _COLUMNS.items()}
        figures["rollout/score_mean"] = self._recent_mean
        if self.n_calls:  # Otherwise no game has started.
            figures |= snake.live_figures(innermost(self.training_env))
        return {key: value for key, value in figures.items() if math.isfinite(value)}

    @contextmanager
    def paused(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._last_time += time.perf_counter() - started


class RunLogger(Logger):
    """Asks the tracker for its figures when a row is written, which spares it recording them at every step."""

    def __init__(self, folder: RunFolder, rows: list[dict[str, float]], tracker: Tracker) -> None:
        writers = [CsvLog(folder.log, rows), TensorBoardOutputFormat(str(folder.path / "tensorboard"))]
        super().__init__(str(folder.path), writers)
        self._tracker = tracker

    def dump(self, step: int = 0) -> None:
        for key, value in self._tracker.figures().items():
            is_running_total = key in (_COLUMNS["games"], _COLUMNS["score_sum"])
            self.record(key, value, exclude="tensorboard" if is_running_total else None)
        super().dump(step)


class CsvLog(KVWriter):
    """Unlike SB3's CSV writer, this carries on from earlier rows, and a kill cannot tear those."""

    def __init__(self, path: Path, rows: list[dict[str, float]]) -> None:
        self._path = path
        self._rows = list(rows)
        self._columns: list[str] = []

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        numbers = {key: value for key, value in key_values.items() if isinstance(value, Real)}
        row: dict[str, Any] = {key: int(value) if isinstance(value, bool) else value for key, value in numbers.items()}
        row[STEPS_COLUMN] = step
        self._rows.append(row)
        text = io.StringIO()
        if row.keys() <= set(self._columns):
            csv.DictWriter(text, self._columns, lineterminator="\n").writerow(row)
            try:
                with self._path.open("ab") as file:
                    file.write(text.getvalue().encode())
                return
            except OSError:  # Writing it anew mends a torn line, or names the file.
                text = io.StringIO()
        self._columns = sorted({key for row in self._rows for key in row})
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(self._rows)
        write_text(self._path, text.getvalue())

    def close(self) -> None:
        pass
