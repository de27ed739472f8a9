"""The numbers in a report: each run's results, and statistics across seeds (Agarwal et al. 2021)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import stats

from sb3_rainbow.experiments.runs.folder import STEPS_COLUMN, RunFolder, read_scores
from sb3_rainbow.experiments.studies.plan import PlannedRun

MODES = {"noise_off": "noise off", "noise_on": "noise on"}
WINDOWS = 10
SIGNIFICANCE = 0.05
_PERMUTATIONS = 13_000  # All that there are, up to eight seeds each.


def large_evaluation_file(folder: RunFolder, games: int) -> Path:
    return folder.path / f"evaluation-{games}.json"


def _figures(evaluation: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for mode in MODES:
        figures |= {f"{key}_{mode}": evaluation[mode].get(key) for key in keys}
        figures[f"lower_quartile_{mode}"] = evaluation[mode]["quartiles"][0]
    return figures


@dataclass(frozen=True)
class RunResult:
    """A finished run, as its folder holds it."""

    variant: str
    seed: int
    log: list[dict[str, float]]
    evaluation: dict[str, Any]
    large_evaluation: dict[str, Any] | None

    @classmethod
    def read(cls, run: PlannedRun, large_games: int) -> Self:
        path = large_evaluation_file(run.folder, large_games)
        large = read_scores(path) if path.exists() else None
        return cls(run.variant, run.settings.seed, run.folder.read_log(), run.folder.read_evaluation(), large)

    def series(self, column: str, against: str = STEPS_COLUMN) -> tuple[np.ndarray, np.ndarray]:
        points = np.array([(row[against], row[column]) for row in self.log if column in row and against in row])
        return (points[:, 0], points[:, 1]) if len(points) else (np.zeros(0), np.zeros(0))

    def window_means(self) -> np.ndarray:
        """The mean score of all training games that ended in each tenth of the run; NaN where none did."""
        edges = np.linspace(0, self.evaluation["training"]["steps"], WINDOWS + 1)
        totals = []
        for column in ("rollout/score_sum", "rollout/games"):
            steps, running = self.series(column)
            totals.append(np.diff(np.interp(edges, [0, *steps], [0, *running])))
        return np.divide(totals[0], totals[1], out=np.full(WINDOWS, np.nan), where=totals[1] > 0)

    def checkpoints(self) -> list[dict[str, Any]]:
        """A row for each validation, with the output layer's sigma at that time."""
        rows = []
        sigmas = self.series("train/sigma_1")
        for validation in self.evaluation["validation"]:
            row = {"variant": self.variant, "seed": self.seed, "steps": validation["steps"]}
            row["sigma"] = np.interp(row["steps"], *sigmas) if len(sigmas[0]) else np.nan
            rows.append(row | _figures(validation, ("mean", "best", "near_zero")))
        return rows

    def largest_fall(self, mode: str) -> float:
        """The most that a validation mean lay below an earlier one. Steady progress gives 0."""
        means = [validation[mode]["mean"] for validation in self.evaluation["validation"]]
        return float(max(np.maximum.accumulate(means) - means)) if means else np.nan

    def row(self) -> dict[str, Any]:
        row = {"variant": self.variant, "seed": self.seed, **self.evaluation["training"]}
        row |= _figures(self.evaluation, ("mean", "best", "near_zero", "win_rate"))
        row["training_record"] = max(self.series("rollout/score_record")[1], default=np.nan)
        norms = self.series("train/grad_norm")[1]
        row["grad_norm_mean"] = norms.mean() if len(norms) else np.nan
        return row | {f"window_{i + 1}": mean for i, mean in enumerate(self.window_means())}


def interquartile_mean(values: Any, axis: int = 0) -> Any:
    return stats.trim_mean(values, 0.25, axis=axis)


def interval_across_seeds(values: Any) -> tuple[float, float] | None:
    """A 95% interval around the interquartile mean. One seed gives none.

    It is the wider of the trimmed mean's t interval (Tukey and McLaughlin) and the mean's. The first alone is
    far too narrow when some runs fail, and a bootstrap is too narrow on few seeds whatever they score.
    """
    ordered = np.sort(values)
    cut = len(values) // 4
    kept = len(values) - 2 * cut
    if kept < 2:
        return None
    winsorised = ordered.clip(ordered[cut], ordered[-1 - cut])
    trimmed_error = np.sqrt(winsorised.var() * len(values) / (kept * (kept - 1)))
    errors = np.array([trimmed_error, ordered.std(ddof=1) / np.sqrt(len(values))])
    half = max(stats.t.ppf(1 - SIGNIFICANCE / 2, [kept - 1, len(values) - 1]) * errors)
    middle = interquartile_mean(values)
    return float(middle - half), float(middle + half)


def compare(first: Any, second: Any) -> tuple[float, bool]:
    """The chance that a run of the first beats one of the second, and whether the seeds separate them."""
    chance = float(np.sign(np.subtract.outer(first, second)).mean() + 1) / 2
    if min(len(first), len(second)) < 2:
        return chance, False
    # With ties, scipy's default is an approximation that separates three seeds of 500 from three of 200.
    test = stats.mannwhitneyu(first, second, method=stats.PermutationMethod(_PERMUTATIONS, rng=0))
    return chance, bool(test.pvalue < SIGNIFICANCE)
