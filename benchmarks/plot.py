"""The picture on docs/performance.md, from the saved results."""

import json
from collections.abc import Container
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.timing import MISSING
from snake_gym.observations import NAMES


def _measured(rates: dict) -> dict:
    return {name: rate for name, rate in rates.items() if rate != MISSING}


def _bars(axes, title: str, rates: dict, ours: Container[str]) -> None:
    colours = ["tab:green" if name in ours else "tab:gray" for name in rates]
    bars = axes.barh(list(rates), list(rates.values()), color=colours)
    axes.bar_label(bars, fmt="{:,.3g}" if max(rates.values()) < 100 else "{:,.0f}", padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.2)
    axes.set_title(title)


def draw(results: Path, path: Path) -> None:
    names = ("env", "replay", "learner", "one_env")
    env, replay, learner, one_env = (json.loads((results / f"{name}.json").read_text())["results"] for name in names)
    figure = Figure(figsize=(12, 7), layout="constrained")
    (steps, cycles), (updates, single) = figure.subplots(2, 2)

    rates = {name: rate / 1e6 for name, rate in _measured(env["steps_per_second"]).items() if "," not in name}
    # Copying is timed on one thread, so it would mislead beside steps on two.
    rates = {name: rate for name, rate in rates.items() if not name.startswith("bare copy")}
    _bars(steps, "Env: million steps a second", rates, NAMES)
    _bars(cycles, "Replay: cycles a second", _measured(replay["cycles_per_second"]), replay["bytes_per_transition"])
    _bars(updates, "Learner: updates a second", _measured(learner["update_alone"]), ["RainbowDQN"])
    _bars(single, "One env: steps a second", _measured(one_env["CartPole-v1"]), ["RainbowDQN", "RainbowDQN, parts off"])
    figure.savefig(path, dpi=85)
