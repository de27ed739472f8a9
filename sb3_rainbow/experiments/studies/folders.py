"""Matching a study with what its folder already holds, so that old results never mix with new settings."""

import dataclasses
import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from sb3_rainbow.common import checks
from sb3_rainbow.common.files import FORMAT_VERSION, check_format_version, write_text
from sb3_rainbow.experiments.runs import building
from sb3_rainbow.experiments.runs.defaults import as_of_then
from sb3_rainbow.experiments.runs.folder import STUDY_MANIFEST, RunFolder, reading, write_json
from sb3_rainbow.experiments.runs.settings import RunSettings
from sb3_rainbow.experiments.studies.plan import PlannedRun, Study, located
from sb3_rainbow.experiments.studies.timing import steps_per_second

_EARLIER_BUILT_IN = Path(__file__).with_name("built_in") / "format-2"


def claim(study: Study, out: Path, threads: int, device: str) -> list[PlannedRun]:
    """Make the study's run folders, or check those that are there. Nothing is changed if they do not match."""
    speeds, texts = _read_manifest(out)  # Kept, so that running again plans the same runs.
    if study.built_in_text:
        texts[study.name] = study.built_in_text
    if study.equal_wall_time:
        speeds |= _time_new_variants(study, speeds, threads, device)
        study = _with_equal_wall_time(study, speeds)
    runs = study.runs(out)
    stored = {}
    for run in runs:
        changes = _changes_since(run.folder, run.settings) if run.folder.settings_file.exists() else []
        if changes:
            raise ValueError(
                f"{run.folder.path} was run with other settings ({'; '.join(changes)}): "
                "choose another --out, or give the changed variant a new name."
            )
        if run.folder.evaluation.exists():
            run.folder.read_evaluation()  # Damage should be named now, not after hours of training.
        hyperparameters = run.folder.read_hyperparameters()
        if hyperparameters:
            stored[run.variant] = hyperparameters

    manifest = {"format_version": FORMAT_VERSION, "steps_per_second": speeds, "built_in": texts}
    write_json(out / STUDY_MANIFEST, manifest)
    for run in runs:
        if not run.folder.settings_file.exists():
            run.folder.write_settings(run.settings)
        if not run.folder.hyperparameters.exists():
            values = stored.get(run.variant) or _with_the_folders_defaults(study, run.variant, stored)
            write_json(run.folder.hyperparameters, values | {"seed": run.settings.seed})
        has_begun = run.folder.log.exists() or run.folder.model.exists()
        if study.reuse and not has_begun:
            _copy_finished_twin(run, out.parent / study.reuse)
    return runs


def _changes_since(folder: RunFolder, settings: RunSettings) -> list[str]:
    """How ``settings`` differ from the folder's. Earlier formats also stored those that had no effect."""
    stored = folder.read_settings()
    changes = stored.differences(settings)
    if changes:
        with suppress(ValueError, TypeError):  # The stored ones need not work any more.
            return building.check(stored, "cpu").settings.differences(settings)
    return changes


def built_in_as_begun(name: str, out: Path) -> str | None:
    """The text that this built-in study had when the folder was begun, if it was."""
    return _read_manifest(out)[1].get(name)


def _read_manifest(out: Path) -> tuple[dict[str, float], dict[str, str]]:
    """The variants' speeds, and the built-in studies' texts."""
    path = out / STUDY_MANIFEST
    if not path.exists():
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise FileExistsError(f"{out} is in use, and is not a study folder: choose another --out.")
        return {}, {}
    with reading(path, "mend it, or choose another --out"):
        manifest = json.loads(path.read_bytes())
        check_format_version(manifest["format_version"], "it")
        speeds = {name: checks.positive_number(name, speed) for name, speed in manifest["steps_per_second"].items()}
        if manifest["format_version"] < 3:  # These stored no text, and shipped the same ones.
            return speeds, {path.stem: path.read_text(encoding="utf-8") for path in _EARLIER_BUILT_IN.glob("*.toml")}
        return speeds, dict(manifest["built_in"])


def _time_new_variants(study: Study, speeds: dict[str, float], threads: int, device: str) -> dict[str, float]:
    new = [name for name in study.variants if name not in speeds]
    if not new:
        return {}
    # An older variant is timed beside the new ones, as the machine may have changed speed since.
    known = [name for name in study.variants if name in speeds][:1]
    print(f"Timing {len(known + new)} variants, to give them equal wall time.", flush=True)
    timed = steps_per_second({name: study.variants[name] for name in known + new}, threads, device)
    scale = speeds[known[0]] / timed[known[0]] if known else 1.0
    return {name: timed[name] * scale for name in new}


def _with_equal_wall_time(study: Study, speeds: dict[str, float]) -> Study:
    first = next(iter(study.variants))
    seconds = study.variants[first].steps / speeds[first]
    scaled = {name: each.updated({"steps": round(seconds * speeds[name])}) for name, each in study.variants.items()}
    for name, settings in scaled.items():
        with located(f"[variants.{name}], at equal wall time"):
            building.check(settings, "cpu")
    return dataclasses.replace(study, variants=scaled)


def _with_the_folders_defaults(study: Study, variant: str, stored: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """A new variant's hyperparameters. Where a default has changed since the others began, it takes theirs."""
    values = study.hyperparameters[variant]
    for other, then in stored.items():
        if study.variants[other].algorithm == study.variants[variant].algorithm:
            values = as_of_then(values, study.hyperparameters[other], then)
    return values


def _copy_finished_twin(run: PlannedRun, source: Path) -> None:
    for evaluation in sorted(source.glob(f"*/seed-{run.settings.seed}/{run.folder.evaluation.name}")):
        twin = RunFolder(evaluation.parent)
        is_alike = twin.read_hyperparameters() == run.folder.read_hyperparameters()
        if is_alike and not _changes_since(twin, run.settings):
            skipped = shutil.ignore_patterns(evaluation.name, ".*")
            shutil.copytree(twin.path, run.folder.path, ignore=skipped, dirs_exist_ok=True)
            write_text(run.folder.evaluation, evaluation.read_text())  # Last, since it marks a finished run.
            return
