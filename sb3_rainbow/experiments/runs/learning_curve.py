"""A run's learning curve."""

from pathlib import Path

from matplotlib.figure import Figure

from sb3_rainbow.common.files import atomic_write
from sb3_rainbow.experiments import snake
from sb3_rainbow.experiments.runs.folder import STEPS_COLUMN

_CURVES = {
    "rollout/score_mean": "score of finished training games",
    **snake.CURVES,
    "eval/mean_noise_off": "validation, noise off",
    "eval/mean_noise_on": "validation, noise on",
}


def plot_learning_curve(rows: list[dict[str, float]], title: str, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for column, label in _CURVES.items():
        points = [(row[STEPS_COLUMN], row[column]) for row in rows if column in row]
        if points:
            axes.plot(*zip(*points, strict=True), label=label)
    axes.set_title(title, parse_math=False)
    axes.set_xlabel("steps")
    axes.grid(alpha=0.3)
    if axes.lines:
        axes.legend()
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=120)
