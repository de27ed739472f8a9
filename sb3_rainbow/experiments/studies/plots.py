"""A study's plots. Each shows every seed."""

import math
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from sb3_rainbow.common.files import atomic_write
from sb3_rainbow.experiments.runs.folder import STEPS_COLUMN
from sb3_rainbow.experiments.studies.summaries import MODES, RunResult, interquartile_mean, interval_across_seeds

Groups = dict[str, list[RunResult]]
_COLOURS = [matplotlib.colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2))]
_MODE_COLOURS = dict(zip(MODES, _COLOURS, strict=False))


def _draw_seeds(axes: Any, curves: list[tuple[np.ndarray, np.ndarray]], colour: Any) -> Any:
    """Thin lines for the seeds, and a thick one for their interquartile mean where all have data."""
    curves = [curve for curve in curves if len(curve[0])]
    for curve in curves:
        axes.plot(*curve, color=colour, alpha=0.25, linewidth=0.6)
    axes.grid(alpha=0.3)
    if not curves:
        return axes.plot([], color=colour)[0]
    grid = np.linspace(max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves), 100)
    return axes.plot(grid, interquartile_mean([np.interp(grid, *curve) for curve in curves]), color=colour)[0]


def _by_variant(groups: Groups, panels: list[tuple[str, str, str, str]]) -> Figure:
    figure = Figure(figsize=(5 * len(panels) + 2, 4.2), layout="constrained")
    for axes, (column, label, against, x_label) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        lines = [
            _draw_seeds(axes, [run.series(column, against) for run in runs], _COLOURS[i % len(_COLOURS)])
            for i, runs in enumerate(groups.values())
        ]
        axes.set(xlabel=x_label, ylabel=label)
    figure.legend(lines, list(groups), loc="outside right upper")
    return figure


def _learning_curves(groups: Groups) -> Figure:
    score = "rollout/score_mean", "score of recent training games"
    return _by_variant(groups, [(*score, STEPS_COLUMN, "steps"), (*score, "time/training_seconds", "seconds")])


def _diagnostics(groups: Groups) -> Figure:
    columns = {"train/grad_norm": "gradient norm", "train/beta": "beta", "train/sigma_1": "output layer's sigma"}
    return _by_variant(groups, [(column, label, STEPS_COLUMN, "steps") for column, label in columns.items()])


def _final_scores(groups: Groups) -> Figure:
    figure = Figure(figsize=(10, 1.4 + 0.35 * len(groups)), layout="constrained")
    for axes, (mode, label) in zip(figure.subplots(1, 2, sharex=True, sharey=True), MODES.items(), strict=True):
        axes.use_sticky_edges = False
        for row, runs in enumerate(groups.values()):
            means = [run.evaluation[mode]["mean"] for run in runs]
            interval = interval_across_seeds(means)
            if interval:
                low, high = interval
                axes.barh(row, width=high - low, height=0.6, left=low, color=_MODE_COLOURS[mode], alpha=0.35)
            axes.plot(interquartile_mean(means), row, "|", color=_MODE_COLOURS[mode], markersize=16, mew=2)
            axes.plot(means, [row] * len(means), ".", color="black", markersize=4)
        axes.set(xlabel=f"evaluation mean, {label}", ylim=(len(groups) - 0.5, -0.5))
        axes.set_yticks(range(len(groups)), list(groups))
        axes.grid(axis="x", alpha=0.3)
    return figure


def _panel_per_variant(groups: Groups, draw: Any, x_label: str) -> Figure:
    columns = min(4, len(groups))
    rows = math.ceil(len(groups) / columns)
    figure = Figure(figsize=(3.2 * columns + 1.2, 2.6 * rows + 0.3), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, (name, runs) in zip(panels, groups.items(), strict=False):
        handles = [draw(axes, runs, mode) for mode in MODES]
        axes.set(title=name, xlabel=x_label)
    for axes in panels[len(groups) :]:
        axes.set_axis_off()
    figure.legend(handles, list(MODES.values()), loc="outside right upper")
    return figure


def _checkpoints(groups: Groups) -> Figure:
    def draw(axes: Any, runs: list[RunResult], mode: str) -> Any:
        return _draw_seeds(axes, [run.series(f"eval/mean_{mode}") for run in runs], _MODE_COLOURS[mode])

    return _panel_per_variant(groups, draw, "steps")


def _bin_edges(scores: np.ndarray, bins: int = 25) -> np.ndarray:
    if (scores % 1).any():
        return np.histogram_bin_edges(scores, bins)
    width = np.ptp(scores) // bins + 1  # Whole, or the bins would hold unequal numbers of whole scores.
    return np.arange(scores.min() - 0.5, scores.max() + width, width)


def _histograms(groups: Groups) -> Figure:
    def draw(axes: Any, runs: list[RunResult], mode: str) -> Any:
        played = [run.large_evaluation for run in runs if run.large_evaluation] or [run.evaluation for run in runs]
        scores = {each: np.concatenate([games[each]["scores"] for games in played]) for each in MODES}
        edges = _bin_edges(np.concatenate(list(scores.values())))
        return axes.stairs(np.histogram(scores[mode], edges)[0], edges, color=_MODE_COLOURS[mode], linewidth=1.5)

    return _panel_per_variant(groups, draw, "score")


_PLOTS = {
    "final_scores": ("Final scores: each seed, with the interquartile mean and its interval", _final_scores),
    "learning_curves": ("Training scores against steps and against wall time", _learning_curves),
    "checkpoints": ("Validation means over the run, in both modes", _checkpoints),
    "histograms": ("Final games in both modes: the long evaluation's, or else those of all seeds", _histograms),
    "diagnostics": ("Gradient norm, beta and sigma", _diagnostics),
}


def draw_all(groups: Groups, out: Path) -> dict[str, str]:
    """Write the plots, and return each file's caption."""
    validated = any(run.evaluation["validation"] for runs in groups.values() for run in runs)
    wanted = {name: plot for name, plot in _PLOTS.items() if validated or name != "checkpoints"}
    with matplotlib.rc_context({"text.parse_math": False}):  # A variant's name may hold a $.
        for name, (_, draw) in wanted.items():
            with atomic_write(out / f"{name}.png") as file:
                draw(groups).savefig(file, format="png", dpi=90)
    return {f"{name}.png": caption for name, (caption, _) in wanted.items()}
