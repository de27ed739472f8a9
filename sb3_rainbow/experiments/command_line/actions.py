"""What each ``snake-rainbow`` command does."""

import json
import shlex
import sys
from argparse import Namespace
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch as th

from sb3_rainbow.experiments import snake
from sb3_rainbow.experiments.command_line import watching
from sb3_rainbow.experiments.command_line.players import Player, open_model
from sb3_rainbow.experiments.command_line.progress import training_progress
from sb3_rainbow.experiments.runs.building import checked_model
from sb3_rainbow.experiments.runs.folder import RunFolder
from sb3_rainbow.experiments.runs.learning_curve import plot_learning_curve
from sb3_rainbow.experiments.runs.settings import settings_for
from sb3_rainbow.experiments.runs.training import Run
from sb3_rainbow.experiments.studies.folders import built_in_as_begun
from sb3_rainbow.experiments.studies.plan import read_study
from sb3_rainbow.experiments.user_code import look_in_current_folder
from sb3_rainbow.export import export_onnx

_USER_ERRORS = (ValueError, TypeError, OSError, ImportError, MemoryError, FloatingPointError, gym.error.Error)
_RUN_OPTIONS = ("env", "preset", "steps", "n_envs", "seed", "checkpoint_every", "out", "set", "env_set")


def run(options: Namespace) -> int:
    look_in_current_folder()
    try:
        if options.device != "auto" and not getattr(options, "ray", None):
            _check_device(options.device)
        commands = {"train": _train, "evaluate": _evaluate, "watch": _watch, "export": _export, "study": _study}
        return commands[options.command](options)
    except _USER_ERRORS as error:
        print(f"snake-rainbow: error: {error}", file=sys.stderr)
        return 2


def _check_device(device: str) -> None:
    try:
        th.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:  # SB3 would quietly fall back to the CPU.
        raise ValueError(f"--device {device} cannot be used: {error}") from error


def _changes(options: Namespace, *names: str) -> dict[str, Any]:
    """The settings that the command line gives."""
    given = {name: getattr(options, name) for name in names if getattr(options, name) is not None}
    return given | dict(options.set) | {f"env_kwargs.{key}": value for key, value in options.env_set}


def _run_folder(options: Namespace) -> RunFolder:
    if options.resume is not None:
        for name in _RUN_OPTIONS:
            if getattr(options, name) not in (None, []):
                raise ValueError(f"A resumed run keeps its settings: leave out --{name.replace('_', '-')}.")
        return RunFolder(options.resume)
    settings = settings_for(options.preset, _changes(options, "env", "steps", "n_envs", "seed", "checkpoint_every"))
    if options.out is not None:
        RunFolder.require_unused(options.out)
    checked_model(settings, options.device)  # A mistake should leave no folder behind.
    return RunFolder.create(options.out, settings)


def resume_command(path: Path, platform: str = sys.platform) -> str:
    quoted = f'"{path}"' if platform == "win32" else shlex.quote(str(path))  # cmd.exe knows no single quotes.
    return f"snake-rainbow train --resume {quoted}"


def _train(options: Namespace) -> int:
    folder = _run_folder(options)
    settings = folder.read_settings()
    with folder.lock(timeout=0):
        if folder.evaluation.exists():
            print(f"{folder.path} is already finished, at step {folder.read_evaluation()['training']['steps']:,}.")
            return 0
        run = None
        try:
            with training_progress(settings.steps) as report:
                run = Run(folder, report, options.device)
                start = f"Resuming from step {run.model.num_timesteps:,} of" if options.resume else "Training for"
                where = f"{settings.env} ({settings.n_envs} envs{snake.describe_training(settings)}) in {folder.path}"
                print(f"{start} {settings.steps:,} steps on {where}", flush=True)
                run.train()
            print("Evaluating...", flush=True)
            plot_learning_curve(folder.read_log(), settings.env, folder.path / "learning_curve.png")
            print(run.finish(progress_bar=sys.stderr.isatty()))
        except BaseException:
            if run is not None and run.saved_steps >= 0:
                with suppress(OSError):  # The terminal may be gone.
                    print(
                        f"Stopped at step {run.model.num_timesteps:,}. {folder.model} is from step {run.saved_steps:,}."
                    )
                    print(f"Carry on with: {resume_command(folder.path)}", flush=True)
            raise
    try:
        watching.save_gif(watching.play(Player(run.model.task, run.model), 0, False), folder.path / "game.gif")
    except (gym.error.DependencyNotInstalled, watching.CannotDraw) as error:
        print(f"No GIF: {error}")
    print(f"The run is in {folder.path}")
    return 0


def _evaluate(options: Namespace) -> int:
    player = Player.open(options.model, options.env, dict(options.env_set), options.device)
    limit = {} if options.max_steps is None else {"max_steps": options.max_steps}
    result, env_id = (
        player.evaluate(options.games, options.seed, progress_bar=sys.stderr.isatty(), **limit),
        player.task.id,
    )
    print(json.dumps({"env": env_id} | result.to_dict()) if options.json else f"{env_id}: {result}")
    return 0


def _export(options: Namespace) -> int:
    if options.file.suffix.lower() != ".onnx":
        raise ValueError(f"{options.file} does not end in .onnx: choose a name that does.")
    model = open_model(options.model, options.env, options.device)
    if model is None:
        raise ValueError(f"{options.model} is a solver, which has no network to export.")
    if options.env_set or (options.env and options.model not in snake.AGENTS):
        raise ValueError("A model is exported for the env that it trained on: leave out --env and --env-set.")
    export_onnx(model, options.file)
    print(f"Wrote {options.file}, and checked it against the model with onnxruntime.")
    return 0


def _study(options: Namespace) -> int:
    from sb3_rainbow.experiments.studies.runner import Resources, run_study  # scipy.stats is slow to import.

    resources = Resources(options.workers, options.cpus_per_run, options.gpus_per_run, options.device, options.ray)
    out, changes = options.out or Path("studies", Path(options.name).stem), _changes(options, "env", "steps", "n_envs")
    study = read_study(options.name, changes, options.seeds, built_in_as_begun(options.name, out))
    failures = run_study(study, out, resources)
    return 1 if failures else 0


def _watch(options: Namespace) -> int:
    player = Player.open(options.model, options.env, dict(options.env_set), options.device)
    path, game = options.gif, watching.play(player, options.seed, options.noise, options.explain)
    if path is None:
        try:
            window = snake.open_window()
        except gym.error.DependencyNotInstalled as error:
            print(f"{error} Recording a GIF instead.")
            path = watching.unused_path(Path("game.gif"))
        else:
            with closing(window), closing(game):
                print(f"Score {watching.show(game, window, max(options.speed, 1)):g}")
            return 0
    if path.suffix.lower() != ".gif":
        raise ValueError(f"--gif {path} does not end in .gif: choose a name that does.")
    with closing(game):
        print(f"Score {watching.save_gif(game, path):g}, recorded in {path}")
    return 0
