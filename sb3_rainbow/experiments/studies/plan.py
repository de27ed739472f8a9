"""A study as its TOML file describes it, checked in full before anything trains."""

import dataclasses
import hashlib
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_rainbow.common import checks
from sb3_rainbow.experiments.runs.building import checked_model
from sb3_rainbow.experiments.runs.defaults import describe
from sb3_rainbow.experiments.runs.folder import RunFolder
from sb3_rainbow.experiments.runs.settings import RunSettings
from sb3_rainbow.experiments.snake import is_snake
from sb3_rainbow.experiments.studies import BUILT_IN_STUDIES

_KEYS = ("title", "seeds", "equal_wall_time", "large_evaluation", "reuse", "settings", "snake_settings", "variants")
_STUDY_DEFAULTS = {"validations": 10}


@dataclass(frozen=True)
class PlannedRun:
    variant: str
    settings: RunSettings
    folder: RunFolder

    def __str__(self) -> str:
        return f"{self.variant}, seed {self.settings.seed}"


@dataclass(frozen=True)
class Study:
    name: str
    title: str
    seeds: list[int]
    variants: dict[str, RunSettings]
    hyperparameters: dict[str, dict[str, Any]]  # Each variant's, with the defaults filled in.
    equal_wall_time: bool
    large_evaluation: int
    reuse: str | None
    built_in_text: str | None  # Its folder keeps this, as a later release may ship another.

    def runs(self, out: Path) -> list[PlannedRun]:
        """Seed by seed, so that a study stopped early has still tried every variant."""
        return [
            PlannedRun(name, dataclasses.replace(settings, seed=seed), RunFolder(out / _slug(name) / f"seed-{seed}"))
            for seed in self.seeds
            for name, settings in self.variants.items()
        ]


def _slug(name: str) -> str:
    """A folder name that no other name shares, even where the file system ignores case."""
    if re.fullmatch(r"[a-z0-9]+( [a-z0-9]+)*", name) and len(name) <= 40:
        return name.replace(" ", "-")
    return f"{re.sub(r'[^a-z0-9]+', '-', name.lower()).strip('-')[:40]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


@contextmanager
def located(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, ImportError, MemoryError, gym.error.Error) as error:
        raise ValueError(f"{place}: {error}") from error


def _table(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{name} = {value!r} must be a table, written as [{name}].")
    if name != "variants" and "seed" in value:
        raise ValueError(f"{name}.seed is not allowed: list the study's seeds at the top, as seeds = [0, 1].")
    return value


def _seeds(given: Any) -> list[int]:
    if not isinstance(given, list):
        return list(range(checks.whole_number("seeds", given, 1)))
    seeds = [checks.whole_number("seeds", seed, 0) for seed in given]
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError(f"seeds = {given} is not allowed: list each seed once, or give their number.")
    return seeds


def read_study(name: str, changes: Mapping[str, Any], seeds: int | None = None, text: str | None = None) -> Study:
    """Read a built-in study or a file. ``changes`` replace the settings that its variants share.

    :param text: takes the place of a built-in study's
    """
    path = BUILT_IN_STUDIES.get(name, Path(name))
    if not path.is_file():
        raise FileNotFoundError(f"There is no study {name}: give a TOML file, or {', '.join(BUILT_IN_STUDIES)}.")
    with located(name):
        try:
            text = text or path.read_text(encoding="utf-8-sig")
        except UnicodeError:
            raise ValueError("the file is not UTF-8 text: save it as UTF-8.") from None
        return _parse(path.stem, text, name in BUILT_IN_STUDIES, changes, seeds)


def _parse(name: str, text: str, is_built_in: bool, changes: Mapping[str, Any], seeds: int | None) -> Study:
    file = tomllib.loads(text)
    for key in file:
        if key not in _KEYS:
            raise ValueError(f"the key {key!r} is unknown: use {', '.join(_KEYS)}, and put settings under [settings].")
    for key in ("title", "reuse"):
        if not isinstance(file.get(key, ""), str):
            raise ValueError(f"{key} = {file[key]!r} must be text, in quotes.")
    tables = _table("variants", file.get("variants", {}))
    if not tables:
        raise ValueError("there are no variants: add a table such as [variants.baseline].")
    shared, for_snake = (_table(key, file.get(key, {})) for key in ("settings", "snake_settings"))
    with located("[settings]"):
        base = RunSettings().updated(_STUDY_DEFAULTS).updated(shared)
    if is_snake(changes.get("env", base.env)):
        with located("[snake_settings]"):
            base = base.updated(for_snake)
    base = base.updated(_table("--set", dict(changes)))

    variants, hyperparameters = {}, {}
    for variant, table in tables.items():
        with located(f"[variants.{variant}] with [settings]"):
            variants[variant] = base.updated(_table(f"variants.{variant}", table)).with_usual_preprocessing()
            hyperparameters[variant] = describe(checked_model(variants[variant], "cpu"), variants[variant])
    return Study(
        name,
        file.get("title", name),
        _seeds(file.get("seeds", 5) if seeds is None else seeds),
        variants,
        hyperparameters,
        checks.switch("equal_wall_time", file.get("equal_wall_time", False)),
        checks.whole_number("large_evaluation", file.get("large_evaluation", 0), 0),
        file.get("reuse"),
        text if is_built_in else None,
    )
