"""A study's report.md and CSV files."""

import csv
import io
import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from sb3_rainbow.common.files import write_text
from sb3_rainbow.experiments.runs.log import score_text
from sb3_rainbow.experiments.studies import plots
from sb3_rainbow.experiments.studies.plan import PlannedRun, Study
from sb3_rainbow.experiments.studies.summaries import (
    MODES,
    WINDOWS,
    RunResult,
    compare,
    interquartile_mean,
    interval_across_seeds,
)

Rows = dict[str, list[dict[str, Any]]]  # Each variant's runs.


def _text(value: str) -> str:
    """Users' words, kept from acting as Markdown."""
    return re.sub(r"([\\`*_\[\]<>|&#$~])", r"\\\1", " ".join(value.split()))


def _table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    header = list(header)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def _column(runs: list[dict[str, Any]], key: str) -> list[float]:
    return [run[key] for run in runs if not np.isnan(run[key])]


def _typical(runs: list[dict[str, Any]], key: str) -> str:
    values = _column(runs, key)
    return score_text(interquartile_mean(values)) if values else "-"


def _with_interval(runs: list[dict[str, Any]], key: str) -> str:
    interval = interval_across_seeds(_column(runs, key))
    return _typical(runs, key) + (f" ({score_text(interval[0])} to {score_text(interval[1])})" if interval else "")


def _final_scores(rows: Rows) -> list[str]:
    header = ["variant", "seeds", *MODES.values(), "best evaluation game", "training record", "gradient norm"]
    table = [
        [
            _text(name),
            len(runs),
            *(_with_interval(runs, f"mean_{mode}") for mode in MODES),
            f"{max(run[f'best_{mode}'] for run in runs for mode in MODES):g}",
            f"{max(_column(runs, 'training_record'), default=np.nan):g}",
            _with_interval(runs, "grad_norm_mean"),
            _typical(runs, "steps").removesuffix(".0"),
            _typical(runs, "seconds"),
        ]
        for name, runs in rows.items()
    ]
    return [
        "## Final scores",
        "Each run's last model plays the same seeded games. Figures are interquartile means across seeds, with 95% "
        "t intervals. Without noisy layers, noise on means the final epsilon.",
        _table([*header, "steps", "seconds"], table),
    ]


def _comparisons(rows: Rows) -> list[str]:
    def verdict(first: str, second: str, mode: str) -> str:
        chance, separated = compare(_column(rows[first], f"mean_{mode}"), _column(rows[second], f"mean_{mode}"))
        if not separated:
            return f"{chance:.2f}, cannot separate"
        return f"{chance:.2f}, **{'A' if chance > 0.5 else 'B'} is better**"

    table = [
        [_text(first), _text(second), *(verdict(first, second, mode) for mode in MODES)]
        for first, second in itertools.combinations(rows, 2)
    ]
    return [
        "## Does A beat B?",
        "The probability that a run of A has a higher mean than a run of B. The seeds cannot separate two variants "
        "unless a two-sided permutation test of their ranks gives p < 0.05, which three seeds each never do. "
        "Among many pairs, up to one in twenty equal ones passes by chance.",
        _table(["A", "B", *MODES.values()], table),
    ]


def _windows(rows: Rows) -> list[str]:
    numbers = range(1, WINDOWS + 1)
    return [
        "## Training windows",
        "The mean score of all training games that ended in each tenth of a run; interquartile mean across seeds.",
        _table(
            ["variant", *(f"to {number / WINDOWS:.0%}" for number in numbers)],
            ([_text(name), *(_typical(runs, f"window_{i}") for i in numbers)] for name, runs in rows.items()),
        ),
    ]


def _checkpoints(groups: plots.Groups) -> list[str]:
    table = []
    for (name, runs), (mode, label) in itertools.product(groups.items(), MODES.items()):
        validations = list(zip(*(run.checkpoints() for run in runs), strict=False))
        if validations:
            means = " / ".join(_typical(list(seeds), f"mean_{mode}") for seeds in validations)
            falls = [{"fall": run.largest_fall(mode)} for run in runs]
            table.append([_text(name), label, means, _with_interval(falls, "fall")])
    section = [
        "## Checkpoints",
        "Validation means in their order, and the most that one lay below an earlier one; interquartile means across "
        "seeds. Validation plays few games, so even a steady agent shows some fall.",
        _table(["variant", "mode", "means", "largest fall"], table),
    ]
    return section if table else []


def _every_seed(rows: Rows) -> list[str]:
    keys = [f"{key}_{mode}" for key in ("mean", "lower_quartile", "best") for mode in MODES]
    table = [
        [_text(name), run["seed"], *(score_text(run[key]) for key in keys)]
        for name, runs in rows.items()
        for run in runs
    ]
    return ["## Every seed", _table(["variant", "seed", *(key.replace("_", " ") for key in keys)], table)]


def _large_evaluations(results: list[RunResult]) -> list[str]:
    def figures(games: dict[str, Any]) -> list[str]:
        return [
            f"{games['games']:,}",
            score_text(games["mean"]),
            " / ".join(map(score_text, games["quartiles"])),
            f"{games['best']:g}",
            f"{games['near_zero']:.1%}",
            " ".join(map(score_text, games["segment_means"])),
        ]

    table = [
        [_text(run.variant), label, *figures(run.large_evaluation[mode])]
        for run in results
        if run.large_evaluation
        for mode, label in MODES.items()
    ]
    header = ["variant", "mode", "games", "mean", "quartiles", "best", "near zero", "segment means"]
    return ["## The first seed's final model, at length", _table(header, table)] if table else []


def _write_csv(rows: list[dict[str, Any]], path: Path) -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, str):  # A spreadsheet would run these as formulas.
            return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
        return "" if value is None or np.isnan(value) else f"{value:.10g}"

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(rows[0].keys())
    writer.writerows(map(cell, row.values()) for row in rows)
    write_text(path, text.getvalue())


def write_report(study: Study, runs: list[PlannedRun], failures: dict[str, str], out: Path) -> Path:
    results = [RunResult.read(run, study.large_evaluation) for run in runs if run.folder.evaluation.exists()]
    by_variant = {name: [run for run in results if run.variant == name] for name in study.variants}
    groups = {name: own for name, own in by_variant.items() if own}
    rows = {name: [run.row() for run in own] for name, own in groups.items()}
    envs = ", ".join(dict.fromkeys(run.settings.env for run in runs))
    parts = [f"# {_text(study.title)}", f"{_text(envs)}: {len(results)} of {len(runs)} runs finished."]
    if failures:
        table = _table(["run", "cause"], ((_text(run), _text(cause)) for run, cause in failures.items()))
        parts += ["## Failed runs", "These are left out of every figure below.", table]
    if results:
        _write_csv([row for own in rows.values() for row in own], out / "results.csv")
        checkpoints = [row for own in groups.values() for run in own for row in run.checkpoints()]
        if checkpoints:
            _write_csv(checkpoints, out / "checkpoints.csv")
        parts += _final_scores(rows) + _large_evaluations(results) + ["## Plots"]
        parts += [f"{caption}.\n\n![{caption}]({file})" for file, caption in plots.draw_all(groups, out).items()]
        parts += _windows(rows) + _checkpoints(groups)
        if len(rows) > 1:
            parts += _comparisons(rows)
        parts += _every_seed(rows)
    write_text(out / "report.md", "\n\n".join(parts) + "\n")
    return out / "report.md"
