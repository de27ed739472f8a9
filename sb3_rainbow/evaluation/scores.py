"""The distribution of an evaluation's scores, since a mean can hide a quarter of the games failing."""

import html
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

NEAR_ZERO_SHARE_OF_BEST = 0.05
CUT_OFF = "cut off"  # The ending of a game that the evaluation stopped.
_MAX_DECIMALS = 15
_ROUNDING_ERROR = 1e-7  # As a share of a score: rewards pass through float32.
_SEGMENTS = 10
_BINS = 10
_BARS = " .:-=+*#@"  # ASCII, which every console can print.


def mean_interval(values: np.ndarray, confidence: float = 0.95) -> tuple[float, float] | None:
    """Student's t interval for the mean. One value gives none."""
    from scipy import stats  # Slow to import, and not needed for training.

    if len(values) < 2:
        return None
    half = stats.t.ppf((1 + confidence) / 2, len(values) - 1) * stats.sem(values)
    return float(values.mean() - half), float(values.mean() + half)


def decimals_for(*modes: Games) -> int:
    """Enough for three digits of the scores and of their range, two of each mean, and one of the means' difference."""
    scores = np.concatenate([games.scores for games in modes])
    means = [games.mean for games in modes]
    size = np.abs(scores).max()
    wanted = [(size, 3), (np.ptp(scores), 3), (np.ptp(means), 1), *((abs(mean), 2) for mean in means)]
    needed = []
    for value, digits in wanted:
        if size * _ROUNDING_ERROR < value < np.inf:
            needed.append(digits - 1 - math.floor(math.log10(value)))
    return min(max([1, *needed]), _MAX_DECIMALS)


@dataclass(frozen=True)
class Games:
    """One entry per game, in the order of their seeds.

    :param scores: ``info["score"]`` where the env names its outcomes, and the undiscounted return elsewhere
    :param endings: the env's outcome, "terminated" or "truncated"; "cut off" if the evaluation ended it
    """

    scores: np.ndarray
    lengths: np.ndarray
    endings: np.ndarray
    is_scored_game: bool

    @property
    def mean(self) -> float:
        return float(self.scores.mean())

    @property
    def near_zero(self) -> float:
        sizes = np.abs(self.scores)
        return float((sizes <= NEAR_ZERO_SHARE_OF_BEST * sizes.max()).mean())

    def summary(self) -> dict[str, Any]:
        scores = self.scores
        counts, edges = np.histogram(scores, _BINS, (min(0, scores.min()), max(0, scores.max())))
        names, times = np.unique(self.endings, return_counts=True)
        summary = {
            "games": len(scores),
            "mean": self.mean,
            "mean_interval_95": mean_interval(scores),
            "std": float(scores.std(ddof=1)) if len(scores) > 1 else None,
            "quartiles": np.quantile(scores, [0.25, 0.5, 0.75]).tolist(),
            "best": float(scores.max()),
            "near_zero": self.near_zero,
            "segment_means": [float(part.mean()) for part in np.array_split(scores, min(_SEGMENTS, len(scores)))],
            "histogram": {"counts": counts.tolist(), "edges": edges.tolist()},
            "mean_length": float(self.lengths.mean()),
            "endings": dict(zip(names.tolist(), times.tolist(), strict=True)),
        }
        if self.is_scored_game:
            won = self.endings == "won"
            summary["win_rate"] = float(won.mean())
            summary["steps_per_win"] = float(self.lengths[won].mean()) if won.any() else None
            summary["steps_per_food"] = float(self.lengths.sum() / scores.sum()) if scores.any() else None
        return summary

    def describe(self, decimals: int | None = None) -> dict[str, str]:
        """The summary as text. :param decimals: for scores; by default, enough to tell them apart"""
        summary = self.summary()
        decimals = decimals or decimals_for(self)

        def listed(values: Any, separator: str = " ", decimals: int = decimals) -> str:
            return "-" if values is None else separator.join(f"{value:,.{decimals}f}" for value in np.ravel(values))

        def short(value: float) -> str:
            return listed(value).rstrip("0").rstrip(".")

        counts, edges = summary["histogram"].values()
        bars = "".join(_BARS[int(np.ceil(8 * count / max(counts)))] for count in counts)
        rows = {
            "mean (95% interval)": f"{listed(self.mean)} ({listed(summary['mean_interval_95'], ' to ')})",
            "standard deviation": listed(summary["std"]),
            "quartiles": listed(summary["quartiles"], " / "),
            "best": short(summary["best"]),
            "near zero": f"{summary['near_zero']:.1%}",
            "histogram": f"{short(edges[0])} [{bars}] {short(edges[-1])}",
            "segment means": " ".join(map(short, summary["segment_means"])),
            "steps per game": listed(summary["mean_length"], decimals=1),
        }
        if self.is_scored_game:
            rows["steps per food"] = listed(summary["steps_per_food"], decimals=1)
            rows["win rate"] = f"{summary['win_rate']:.1%}"
            rows["steps per win"] = listed(summary["steps_per_win"], decimals=1)
        return rows | {"endings": ", ".join(f"{name} {count}" for name, count in summary["endings"].items())}


@dataclass(frozen=True)
class Evaluation:
    """The same seeds, played on the mean weights and with the agent's own noise (or final epsilon)."""

    seed: int
    noise_off: Games
    noise_on: Games

    @property
    def better_mean(self) -> float:
        return max(self.noise_off.mean, self.noise_on.mean)

    @property
    def disagreement(self) -> str | None:
        """A sentence, if the two modes differ by more than chance and by enough to matter."""
        off, on = self.noise_off, self.noise_on
        interval = mean_interval(on.scores - off.scores, confidence=0.99)
        beyond_chance = interval is not None and not interval[0] <= 0 <= interval[1]
        matters = abs(on.mean - off.mean) > 0.05 * max(abs(on.mean), abs(off.mean))
        if not (beyond_chance and matters):
            return None
        decimals = decimals_for(off, on)
        return (
            f"The modes disagree: mean {off.mean:.{decimals}f} with noise off "
            f"({off.near_zero:.0%} of games near zero), "
            f"{on.mean:.{decimals}f} with noise on ({on.near_zero:.0%}). Report both."
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        modes = {"noise_off": self.noise_off, "noise_on": self.noise_on}
        summaries = {name: games.summary() | {"scores": games.scores.tolist()} for name, games in modes.items()}
        return {"seed": self.seed, **summaries, "disagreement": self.disagreement}

    def _table(self) -> tuple[str, list[tuple[str, str, str]]]:
        count = len(self.noise_off.scores)
        decimals = decimals_for(self.noise_off, self.noise_on)
        off, on = self.noise_off.describe(decimals), self.noise_on.describe(decimals)
        title = f"{count:,} games, seeds {self.seed:,} to {self.seed + count - 1:,}"
        return title, [("", "noise off", "noise on"), *((name, off[name], on[name]) for name in off)]

    def __str__(self) -> str:
        title, rows = self._table()
        width = max(len(row[1]) for row in rows)
        lines = [f"{name:<21}{left:<{width + 3}}{right}" for name, left, right in rows]
        return "\n".join([title, *lines, *filter(None, [self.disagreement])])

    def _repr_html_(self) -> str:
        """Notebooks show this."""
        title, rows = self._table()
        style = 'style="text-align: left; white-space: pre; font-family: monospace"'
        lines = ("".join(f"<td {style}>{html.escape(cell)}</td>" for cell in row) for row in rows)
        table = f"<table><caption>{title}</caption>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"
        return f"{table}<p>{self.disagreement}</p>" if self.disagreement else table
