"""Giving a run, finished or not, a new number of steps."""

import shutil
from pathlib import Path

from sb3_rainbow.common.files import atomic_write
from sb3_rainbow.experiments.runs import building
from sb3_rainbow.experiments.runs.folder import RunFolder, write_json
from sb3_rainbow.experiments.runs.model_files import load_model


def extend(folder: RunFolder, steps: int) -> RunFolder | None:
    """Make ``steps`` the run's length. If it had finished, returns the folder that keeps its model and results."""
    settings = folder.read_settings()
    if steps == settings.steps:
        return None
    if folder.is_in_a_study:
        raise ValueError(
            f"{folder.path} belongs to a study, whose runs must stay comparable: "
            "copy the folder elsewhere and extend the copy."
        )
    done = _steps_done(folder)
    is_finished = folder.evaluation.exists()
    if is_finished and settings.steps < steps <= done:  # A run ends on a whole vector step.
        return None
    if steps < done:
        raise ValueError(f"--steps {steps:,} is the run's whole length, and {done:,} are done: give more than that.")
    extended = settings.updated({"steps": steps})
    if done:
        building.training_env(extended).close()  # If its env cannot be made here, the folder stays as it is.
    else:
        building.check(extended, "cpu")

    kept = _reopen(folder, done) if is_finished else None
    folder.write_settings(extended)  # Last, or a kill could leave a run that passes for finished at the new length.
    return kept


def _steps_done(folder: RunFolder) -> int:
    settings = folder.read_settings()
    if folder.evaluation.exists():  # Its model must be whole, or the extension would start from nothing.
        return load_model(settings, folder.model, "cpu").num_timesteps
    if folder.model.exists():
        try:
            return load_model(settings, folder.model, "cpu").num_timesteps
        except ValueError:
            if not folder.checkpoint.exists():
                raise
    return load_model(settings, folder.checkpoint, "cpu").num_timesteps if folder.checkpoint.exists() else 0


def _reopen(folder: RunFolder, steps: int) -> RunFolder:
    """Copy what training on would replace into a run folder of its own, and mark the run as unfinished."""
    validations = folder.read_evaluation()["validation"]
    if validations and not folder.validations.exists():  # Early formats kept them in the evaluation alone.
        write_json(folder.validations, validations, indent=None)
    kept = RunFolder(folder.path / f"finished-at-{steps}")
    # The evaluation is copied last and removed first, since it marks a finished run.
    results = [folder.learning_curve, folder.gif, *folder.path.glob("evaluation-*.json"), folder.evaluation]
    for path in [folder.settings_file, folder.hyperparameters, folder.model, folder.log, *results]:
        if path.exists():
            _copy(path, kept.path / path.name)
    for path in reversed(results):
        path.unlink(missing_ok=True)
    return kept


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as original, atomic_write(target) as copy:
        shutil.copyfileobj(original, copy)
