"""What each ``snake-rainbow`` command does."""

import json
import shlex
import sys
from argparse import Namespace
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch as th

from sb3_rainbow.common import checks
from sb3_rainbow.evaluation import Evaluation
from sb3_rainbow.experiments import snake
from sb3_rainbow.experiments.command_line import errors, watching
from sb3_rainbow.experiments.command_line.players import Player, open_model
from sb3_rainbow.experiments.command_line.progress import training_progress
from sb3_rainbow.experiments.runs import building, extending, fine_tuning, unused
from sb3_rainbow.experiments.runs.folder import RunFolder
from sb3_rainbow.experiments.runs.learning_curve import plot_learning_curve
from sb3_rainbow.experiments.runs.log import score_text
from sb3_rainbow.experiments.runs.settings import RunSettings, names_of, settings_for
from sb3_rainbow.experiments.runs.training import Run
from sb3_rainbow.experiments.studies.folders import built_in_as_begun
from sb3_rainbow.experiments.studies.plan import read_study
from sb3_rainbow.experiments.user_code import look_in_current_folder
from sb3_rainbow.export import export_onnx

_OPTIONS_OF_A_NEW_RUN = ("env", "preset", "n_envs", "seed", "checkpoint_every", "max_steps", "out", "set", "env_set")
_SETTING_OF_OPTION = {"max_steps": "eval_max_steps"}  # The others have the same names.
_DEFAULT_SPEED = 60


def run(options: Namespace) -> int:
    look_in_current_folder()
    commands = {"train": _train, "evaluate": _evaluate, "watch": _watch, "export": _export, "study": _study}
    try:
        if options.device != "auto" and not getattr(options, "ray", None):
            _check_device(options.device)
        with building.naming_lack_of_memory():
            return commands[options.command](options)
    except errors.USER_ERRORS as error:
        errors.report(error)
        return errors.BAD_INPUT_STATUS


def _check_device(device: str) -> None:
    try:
        th.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:  # SB3 would quietly fall back to the CPU.
        raise ValueError(f"--device {device} cannot be used: {error}") from error


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _changes(options: Namespace, *names: str) -> dict[str, Any]:
    """The settings that the command line gives: through --set, --env-set and the options of these names."""
    changes = dict(options.set)
    given = [(_SETTING_OF_OPTION.get(name, name), getattr(options, name), _flag(name)) for name in names]
    for setting, value, flag in given:
        if value is not None and changes.setdefault(setting, value) != value:
            raise ValueError(f"{flag} and --set {setting} disagree: give only one.")
    for key, value in options.env_set:
        setting = f"env_kwargs.{key}"
        if dict(options.set).get(setting, value) != value:
            raise ValueError(f"--env-set {key} and --set {setting} disagree: give only one.")
        changes[setting] = value
    return changes


def _run_to_resume(options: Namespace) -> RunFolder:
    if options.start_model is not None:
        raise ValueError("--resume carries a run on, and --from starts a new one: give only one.")
    for name in _OPTIONS_OF_A_NEW_RUN:
        if getattr(options, name) not in (None, []):
            raise ValueError(f"A resumed run keeps its settings: leave out {_flag(name)}, or start anew with --from.")
    folder = RunFolder(options.resume)
    folder.read_settings()  # Before the lock, which would make the folder.
    return folder


def _new_run(options: Namespace) -> RunFolder:
    """A mistake leaves no folder behind."""
    changes = _changes(options, "env", "steps", "n_envs", "seed", "checkpoint_every", "max_steps")
    if options.out is not None:
        RunFolder.require_unused(options.out)
    if options.start_model is not None:
        start = _start_model(options.start_model)
        return fine_tuning.create_run(options.out, start, options.preset, changes, options.device)
    checked = building.check(settings_for(options.preset, changes), options.device)
    unused.refuse(checked.unused, names_of(changes))
    return RunFolder.create(options.out, checked.settings)


def _start_model(name: str) -> fine_tuning.StartModel:
    model = open_model(name, None, "cpu")
    if model is None:
        raise ValueError(f"{name} is a solver, which has no weights to start from.")
    files = [path for path in (RunFolder(Path(name)).model, Path(name), Path(f"{name}.zip")) if path.is_file()]
    if not files:
        return fine_tuning.StartModel(name, model, is_shipped=True)
    folder = RunFolder(files[0].parent)
    is_of_a_run = files[0] in (folder.model, folder.best_model, folder.checkpoint) and folder.settings_file.exists()
    return fine_tuning.StartModel(name, model, folder.read_settings() if is_of_a_run else None)


def resume_command(path: Path, platform: str = sys.platform) -> str:
    quoted = f'"{path}"' if platform == "win32" else shlex.quote(str(path))  # cmd.exe knows no single quotes.
    return f"snake-rainbow train --resume {quoted}"


def _train(options: Namespace) -> int:
    is_resumed = options.resume is not None
    folder = _run_to_resume(options) if is_resumed else _new_run(options)
    with folder.lock(timeout=0):
        if is_resumed and options.steps is not None:
            kept = extending.extend(folder, options.steps)
            if kept is not None:
                print(f"The finished run's model and results are kept in {kept.path}")
        if folder.evaluation.exists():
            print(f"{folder.path} is already finished, at step {folder.read_evaluation()['training']['steps']:,}.")
            if not folder.gif.exists() and folder.model.exists():  # A stop may have come while it was recorded.
                _record_a_game(Player.open(str(folder.path), device=options.device), folder)
        else:
            _train_and_evaluate(folder, options.device, is_resumed)
            print(f"The run is in {folder.path}")
    return 0


def _train_and_evaluate(folder: RunFolder, device: str, is_resumed: bool) -> None:
    settings = folder.read_settings()
    run = None
    try:
        with training_progress(settings.steps) as report:
            run = Run(folder, report, device, on_validation=partial(_print_validation, settings.env))
            start = f"Resuming from step {run.model.num_timesteps:,} of" if is_resumed else "Training for"
            print(f"{start} {settings.steps:,} steps on {_describe_env(settings)} in {folder.path}", flush=True)
            if settings.is_rainbow:
                print(_describe_parts(run.model.hyperparameters.parts()), flush=True)
            run.train()
        print("Evaluating...", flush=True)
        plot_learning_curve(folder.read_log(), settings.env, folder.learning_curve)
        print(run.finish(progress_bar=sys.stderr.isatty()), flush=True)
        _record_a_game(Player(run.model.task, run.model), folder)
    except BaseException:
        if run is not None and run.saved_steps >= 0:
            with suppress(OSError):  # The terminal may be gone.
                print(f"Stopped at step {run.model.num_timesteps:,}. {folder.model} is from step {run.saved_steps:,}.")
                print(f"Carry on with: {resume_command(folder.path)}", flush=True)
        raise


def _print_validation(env_id: str, steps: int, result: Evaluation) -> None:
    off, on = score_text(result.noise_off.mean), score_text(result.noise_on.mean)
    with suppress(OSError):  # A closed pipe is no reason to end a run.
        print(f"At step {steps:,}, it scores {off} on {env_id} with noise off, and {on} with noise on.", flush=True)


def _describe_env(settings: RunSettings) -> str:
    return f"{settings.env} ({settings.n_envs} envs{snake.describe_training(settings)})"


def _describe_parts(parts: dict[str, bool]) -> str:
    on = [name for name, is_on in parts.items() if is_on]
    off = [name for name, is_on in parts.items() if not is_on]
    text = f"Rainbow's parts that are on: {', '.join(on) or 'none'}."
    return f"{text} Off: {', '.join(off)}." if off else text


def _record_a_game(player: Player, folder: RunFolder) -> None:
    try:
        watching.save_gif(watching.play(player, 0, False), folder.gif)
    except (gym.error.DependencyNotInstalled, watching.CannotDraw) as error:
        print(f"No GIF: {error}")


def _player(options: Namespace) -> Player:
    player = Player.open(options.model, options.env, dict(options.env_set), options.device)
    if player.model is None and options.device not in ("auto", "cpu"):
        raise ValueError(f"--device would have no effect, since {options.model} is a solver: leave it out.")
    return player


def _evaluate(options: Namespace) -> int:
    player = _player(options)
    result = player.evaluate(options.games, options.seed, max_steps=options.max_steps, progress_bar=sys.stderr.isatty())
    env_id = player.task.id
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
    out = options.out or Path("studies", Path(options.name).stem)
    changes = _changes(options, "env", "steps", "n_envs")
    study = read_study(options.name, changes, options.seeds, built_in_as_begun(options.name, out), out)
    failures = run_study(study, out, resources)
    return 1 if failures else 0


def _watch(options: Namespace) -> int:
    if options.speed is not None and options.gif is not None:
        raise ValueError("--speed would have no effect, since a GIF speeds up as the game goes on: leave it out.")
    speed = _DEFAULT_SPEED if options.speed is None else checks.whole_number("--speed", options.speed, 1)
    player = _player(options)
    if options.noise and player.model is None:
        raise ValueError(f"--noise would have no effect, since {options.model} is a solver: leave it out.")
    game = watching.play(player, options.seed, options.noise, options.explain)
    path = options.gif
    if path is None:
        try:
            window = snake.open_window()
        except gym.error.DependencyNotInstalled as error:
            print(f"{error} Recording a GIF instead.")
            path = watching.unused_path(Path("game.gif"))
        else:
            with closing(window), closing(game):
                print(f"Score {watching.show(game, window, speed):g}")
            return 0
    if path.suffix.lower() != ".gif":
        raise ValueError(f"--gif {path} does not end in .gif: choose a name that does.")
    with closing(game):
        print(f"Score {watching.save_gif(game, path):g}, recorded in {path}")
    return 0
