"""Draws how runs came to keep to one side: python docs/plot_lanes.py RUN_FOLDER [RUN_FOLDER ...]"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from sb3_rainbow.experiments.runs.folder import STEPS_COLUMN, RunFolder

CURVES = {
    "rollout/keep_right_share": "all snakes",
    "rollout/late_keep_right_share": "snakes that fill half their board",
}

folders = [RunFolder(Path(name)) for name in sys.argv[1:]]
figure = Figure(figsize=(5 * len(folders), 3.4), layout="constrained")
for axes, folder in zip(figure.subplots(1, len(folders), sharey=True, squeeze=False)[0], folders, strict=True):
    rows, settings = folder.read_log(), folder.read_settings()
    keeps_right = rows[-1]["rollout/late_keep_right_share"] > 0.5
    for column, label in CURVES.items():
        steps, shares = np.array([(row[STEPS_COLUMN], row[column]) for row in rows if column in row]).T
        axes.plot(steps / 1e6, 100 * (shares if keeps_right else 1 - shares), label=label)
    axes.axhline(50, color="gray", linestyle=":", label="chance")
    title = f"{settings.steps / 1e6:g}M steps, seed {settings.seed}: keeps {'right' if keeps_right else 'left'}"
    axes.set(title=title, xlabel="million steps", ylabel="% of moves in lane", xlim=(0, None), ylim=(30, 100))
axes.legend(loc="lower right")
figure.savefig(Path(__file__).parent / "images" / "lanes.png", dpi=90)
