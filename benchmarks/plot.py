"""The picture on docs/performance.md, from the saved results."""

import json
from pathlib import Path

from matplotlib.figure import Figure


def _bars(axes, title: str, ours: dict, others: dict) -> None:
    others = {name: value for name, value in others.items() if not isinstance(value, str)}
    colours = ["tab:green"] * len(ours) + ["tab:gray"] * len(others)
    bars = axes.barh([*ours, *others], [*ours.values(), *others.values()], color=colours)
    axes.bar_label(bars, fmt="{:,.3g}" if max(ours.values()) < 100 else "{:,.0f}", padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.2)
    axes.set_title(title)


def draw(results: Path, path: Path) -> None:
    names = ("env", "replay", "learner", "time_to_score")
    env, replay, learner, races = (json.loads((results / f"{name}.json").read_text())["results"] for name in names)
    figure = Figure(figsize=(12, 7), layout="constrained")
    (steps, cycles), (updates, race) = figure.subplots(2, 2)

    def millions(rates: dict) -> dict:
        return {name: rate / 1e6 for name, rate in rates.items() if not isinstance(rate, str)}

    copies = {f"bare copy of {name}": rate for name, rate in env["bare_copy"].items()}
    _bars(steps, "Env: million steps a second", millions(env["steps_per_second"]), millions(copies | env["peers"]))
    rates = {name: each["cycles_per_second"] for name, each in replay.items()}
    peers = {name: rates.pop(name) for name in list(rates) if name.startswith("cpprb")}
    _bars(cycles, "Replay: cycles a second", rates, peers)
    rates = {name: each["update_alone"] for name, each in learner.items() if "native" not in name}
    _bars(updates, "Learner: updates a second", {"RainbowDQN": rates.pop("RainbowDQN")}, rates)
    for name, each in races.items():
        seconds, _, means = zip(*each["seconds_steps_mean"], strict=True)
        race.plot(seconds, means, ".-", label=name)
    race.axhline(73, color="black", linestyle=":")
    race.set(title="Evaluation mean on 20x20", xlabel="seconds from a cold start", xlim=(0, None))
    race.legend(loc="upper left", fontsize=8)
    figure.savefig(path, dpi=85)
