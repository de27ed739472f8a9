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
from sb3_rainbow.experiments.runs import building, unused
from sb3_rainbow.experiments.runs.defaults import describe
from sb3_rainbow.experiments.runs.folder import RunFolder
from sb3_rainbow.experiments.runs.settings import RunSettings, names_of
from sb3_rainbow.experiments.snake import is_snake
from sb3_rainbow.experiments.studies import BUILT_IN_STUDIES

_KEYS = ("title", "seeds", "equal_wall_time", "large_evaluation", "reuse", "settings", "snake_settings", "variants")
_STUDY_DEFAULTS = {"validations": 10}
_MISTAKES = (ValueError, TypeError, ImportError, MemoryError, gym.error.Error)


@dataclass(frozen=True)
class PlannedRun:
    """One variant on one seed."""

    variant: str
    settings: RunSettings
    folder: RunFolder

    def __str__(self) -> str:
        return f"{self.variant}, seed {self.settings.seed}"


@dataclass(frozen=True)
class Study:
    """The keys of a study's file, which docs/studies.md explains. Each variant has the settings that take effect."""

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
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40]
    return f"{readable}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


@contextmanager
def located(place: str) -> Iterator[None]:
    try:
        yield
    except _MISTAKES as error:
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


def read_study(
    name: str, changes: Mapping[str, Any], seeds: int | None = None, text: str | None = None, out: Path | None = None
) -> Study:
    """Read a built-in study or a file. ``changes`` replace the settings that its variants share.

    :param text: takes the place of a built-in study's
    :param out: the study's folder. Settings without effect are not refused where its runs already began with them.
    """
    path = BUILT_IN_STUDIES.get(name, Path(name))
    if not path.is_file():
        raise FileNotFoundError(f"There is no study {name}: give a TOML file, or {', '.join(BUILT_IN_STUDIES)}.")
    with located(name):
        try:
            text = text or path.read_text(encoding="utf-8-sig")
        except UnicodeError:
            raise ValueError("the file is not UTF-8 text: save it as UTF-8.") from None
        return _parse(path.stem, text, name in BUILT_IN_STUDIES, changes, seeds, out)


def _tables_of(text: str) -> dict[str, Any]:
    """An error quotes its line with escapes, which show what an editor hides, such as a no-break space."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        if place is None:
            raise
        line = text.split("\n")[int(place[1]) - 1].rstrip("\r")
        raise ValueError(f"{error}: {line!a} is not TOML.") from error


def _parse(
    name: str, text: str, is_built_in: bool, changes: Mapping[str, Any], seeds: int | None, out: Path | None
) -> Study:
    file = _tables_of(text)
    for key in file:
        if key not in _KEYS:
            raise ValueError(f"the key {key!r} is unknown: use {', '.join(_KEYS)}, and put settings under [settings].")
    for key in ("title", "reuse"):
        if not isinstance(file.get(key, ""), str):
            raise ValueError(f"{key} = {file[key]!r} must be text, in quotes.")
    tables = _table("variants", file.get("variants", {}))
    if not tables:
        raise ValueError("there are no variants: add a table such as [variants.baseline].")
    equal_wall_time = checks.switch("equal_wall_time", file.get("equal_wall_time", False))
    in_file, names_in_file = _shared_settings(file, changes)
    shared = in_file.overridden(_table("--set", dict(changes)))

    variants: dict[str, RunSettings] = {}
    hyperparameters = {}
    unused_in_each = []
    for variant, table in tables.items():
        with located(f"[variants.{variant}] with [settings]"):
            written = shared.overridden(_table(f"variants.{variant}", table)).with_usual_preprocessing()
            model, settings, left_out = building.check(written, "cpu")
            follows_the_firsts_time = equal_wall_time and bool(variants)
            if follows_the_firsts_time and "steps" in table:
                left_out["steps"] = "steps would have no effect, since equal_wall_time sets it: leave it out."
            if out is not None and _began_with(written, left_out, out / _slug(variant)):
                left_out = {}
            if not is_built_in:
                unused.refuse(left_out, names_of(table))
            variants[variant] = settings
            hyperparameters[variant] = describe(model, settings)
            unused_in_each.append(left_out)

    never_used = {key: why for key, why in unused_in_each[0].items() if all(key in each for each in unused_in_each)}
    unused.refuse(never_used, names_of(changes))
    _refuse_replaced_by_every_variant(changes, list(tables.values()))
    if not is_built_in:
        _refuse_unused_by_themselves(in_file, names_in_file & never_used.keys())
    return Study(
        name,
        file.get("title", name),
        _seeds(file.get("seeds", 5) if seeds is None else seeds),
        variants,
        hyperparameters,
        equal_wall_time,
        checks.whole_number("large_evaluation", file.get("large_evaluation", 0), 0),
        file.get("reuse"),
        text if is_built_in else None,
    )


def _shared_settings(file: Mapping[str, Any], changes: Mapping[str, Any]) -> tuple[RunSettings, set[str]]:
    """Those that the file gives all variants, and their names."""
    for_all = _table("settings", file.get("settings", {}))
    for_snake = _table("snake_settings", file.get("snake_settings", {}))
    with located("[settings]"):
        settings = RunSettings().updated(_STUDY_DEFAULTS).updated(for_all)
    if not is_snake(changes.get("env", settings.env)):
        return settings, names_of(for_all)
    with located("[snake_settings]"):
        return settings.overridden(for_snake), names_of(for_all) | names_of(for_snake)


def _began_with(settings: RunSettings, left_out: unused.Unused, variant_folder: Path) -> bool:
    """Whether a run of this variant began with these settings, those without effect included."""
    if not left_out:
        return False
    for path in variant_folder.glob("seed-*/settings.json"):
        stored = RunFolder(path.parent).read_settings()
        if not stored.differences(dataclasses.replace(settings, seed=stored.seed, steps=stored.steps)):
            return True
    return False


def _refuse_replaced_by_every_variant(changes: Mapping[str, Any], tables: list[Mapping[str, Any]]) -> None:
    set_by_all = set.intersection(*(names_of(table, with_tables=False) for table in tables))
    replaced = names_of(changes) & set_by_all
    if replaced:
        raise ValueError(f"{min(replaced)} would have no effect, since every variant sets its own: leave it out.")


def _refuse_unused_by_themselves(shared: RunSettings, names: set[str]) -> None:
    """Refuse those of ``names`` that have no effect even before a variant or the command line has changed anything."""
    if not names:
        return
    try:
        left_out = building.check(shared.with_usual_preprocessing(), "cpu").unused
    except _MISTAKES:  # The shared settings need not make a whole run.
        left_out = unused.in_settings(shared)
    with located("[settings]"):
        unused.refuse(left_out, names)
