"""The ``snake-rainbow`` command."""

import argparse
import ast
import io
import json
import shlex
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch as th

from sb3_rainbow.envs import make_single_env
from sb3_rainbow.evaluation import DEFAULT_MAX_STEPS, evaluate, evaluation_env
from sb3_rainbow.experiments import pictures
from sb3_rainbow.experiments.players import Player
from sb3_rainbow.experiments.presets import PRESETS, settings_for
from sb3_rainbow.experiments.progress import training_progress
from sb3_rainbow.experiments.run_folder import RunFolder
from sb3_rainbow.experiments.settings import RunSettings
from sb3_rainbow.experiments.studies.plan import built_in_studies, read_study
from sb3_rainbow.experiments.training import Interrupted, Run, build_model
from snake_gym.viewer import Window

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_USER_ERRORS = (ValueError, TypeError, OSError, MemoryError, FloatingPointError, gym.error.Error)
_RUN_OPTIONS = ("env", "preset", "steps", "n_envs", "seed", "checkpoint_every", "out", "set", "env_set")
_INTERRUPTED_STATUS = 130


def _count(text: str) -> int:
    """A whole number, also as 8e6, 8M, 500k or 8_000_000."""
    try:
        scale = {"k": 1e3, "m": 1e6}.get(text[-1:].lower())
        value = round(float(text[:-1]) * scale, 6) if scale else float(text)
        if value.is_integer() and value >= 0:
            return int(text) if text.isdigit() else int(value)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, such as 500000, 500k or 8M")


def _assignment(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE, such as gamma=0.99")
    try:
        return key.replace("-", "_"), _WORDS[value.lower()] if value.lower() in _WORDS else ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return key.replace("-", "_"), value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="snake-rainbow", description="Rainbow DQN, on Snake or any discrete env.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(run=run)
        sub.add_argument("--env", metavar="ID", help="a registered id; MODULE:ID imports MODULE first")
        sub.add_argument("--env-set", **assignments, help="an argument of the env, such as observation=planes")
        sub.add_argument("--device", default="auto", help="cpu, cuda or auto")
        return sub

    assignments: dict[str, Any] = {"action": "append", "type": _assignment, "default": [], "metavar": "KEY=VALUE"}
    train = command("train", _train, "train an agent, evaluate it, and leave a run folder")
    train.add_argument("--preset", choices=PRESETS, help="a recipe for Snake (default: quick)")
    train.add_argument("--steps", type=_count, metavar="N", help="transitions over all envs")
    train.add_argument("--n-envs", type=_count, metavar="N")
    train.add_argument("--seed", type=_count, metavar="S")
    train.add_argument("--out", type=Path, metavar="DIR", help="a new or empty folder (default: under runs/)")
    train.add_argument("--checkpoint-every", type=_count, metavar="STEPS")
    train.add_argument("--set", **assignments, help="a hyperparameter or setting, such as prioritized=false")
    train.add_argument("--resume", type=Path, metavar="DIR", help="carry on from this run's last checkpoint")

    model_help = "a run folder, a model file, 'pretrained', or random, greedy, cycle or cell_tree"
    evaluating = command("evaluate", _evaluate, "play seeded games with noise off and on")
    evaluating.add_argument("model", metavar="MODEL", help=model_help)
    evaluating.add_argument("--games", type=_count, default=256, metavar="N")
    evaluating.add_argument("--seed", type=_count, default=0, metavar="S", help="the first game's seed")
    evaluating.add_argument("--max-steps", type=_count, default=DEFAULT_MAX_STEPS, help="when to cut a game off")
    evaluating.add_argument("--json", action="store_true", help="print JSON, with every game's score")

    watch = command("watch", _watch, "show a game in a window, or record it")
    watch.add_argument("model", metavar="MODEL", help=model_help)
    watch.add_argument("--gif", type=Path, metavar="FILE", help="write a GIF, and open no window")
    watch.add_argument("--seed", type=_count, default=0, metavar="S")
    watch.add_argument("--noise", action="store_true", help="play with the learned noise")
    watch.add_argument("--speed", type=_count, default=60, help="steps a second in the window")

    study = command("study", _study, "train variants on several seeds, and report how they compare")
    study.add_argument("name", metavar="NAME", help=f"a TOML file, or {', '.join(built_in_studies())}")
    study.add_argument("--steps", type=_count, metavar="N", help="transitions in each run")
    study.add_argument("--n-envs", type=_count, metavar="N")
    study.add_argument("--seeds", type=_count, metavar="K", help="train on seeds 0 to K - 1")
    study.add_argument("--out", type=Path, metavar="DIR", help="default: studies/NAME")
    study.add_argument("--set", **assignments, help="a hyperparameter or setting that all variants share")
    study.add_argument("--workers", type=_count, metavar="N", help="runs at once (default: one for each core)")
    study.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster: HOST:PORT, or auto")
    study.add_argument("--cpus-per-run", type=_count, metavar="N", help="threads in each run")
    study.add_argument("--gpus-per-run", type=float, default=0, metavar="X", help="with --ray; may be a fraction")
    return parser


def _changes(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The settings that the command line gives."""
    given = {name: getattr(options, name) for name in names if getattr(options, name) is not None}
    return given | dict(options.set) | {f"env_kwargs.{key}": value for key, value in options.env_set}


def _new_run_folder(options: argparse.Namespace) -> RunFolder:
    settings = settings_for(options.preset, _changes(options, "env", "steps", "n_envs", "seed", "checkpoint_every"))
    if options.out is not None:
        RunFolder.require_unused(options.out)
    build_model(settings, options.device)  # A mistake should leave no folder behind.
    return RunFolder.create(options.out, settings)


def _train(options: argparse.Namespace) -> int:
    if options.resume is None:
        folder = _new_run_folder(options)
    else:
        for name in _RUN_OPTIONS:
            if getattr(options, name) not in (None, []):
                raise ValueError(f"A resumed run keeps its settings: leave out --{name.replace('_', '-')}.")
        folder = RunFolder(options.resume)
    settings = folder.read_settings()
    with folder.lock(timeout=0):
        return _train_in(folder, settings, options)


def _train_in(folder: RunFolder, settings: RunSettings, options: argparse.Namespace) -> int:
    if folder.evaluation.exists():
        print(f"{folder.path} is already finished, at step {folder.read_evaluation()['training']['steps']:,}.")
        return 0

    try:
        with training_progress(settings.steps) as report:
            run = Run(folder, report, options.device)
            start = f"Resuming from step {run.model.num_timesteps:,} of" if options.resume else "Training for"
            shaping = f", lane penalty {settings.lane_penalty:g}" if settings.lane_penalty else ""
            where = f"{settings.env} ({settings.n_envs} envs{shaping}) in {folder.path}"
            print(f"{start} {settings.steps:,} steps on {where}", flush=True)
            run.train()
    except Interrupted:
        print(f"Stopped at step {run.model.num_timesteps:,}, and saved {folder.model}.")
        print(f"Carry on with: snake-rainbow train --resume {shlex.quote(str(folder.path))}")
        return _INTERRUPTED_STATUS

    print("Evaluating...", flush=True)
    pictures.plot_learning_curve(folder.read_log(), settings.env, folder.path / "learning_curve.png")
    print(run.finish())
    try:
        _record(Player(settings.env, settings.env_kwargs, run.model), folder.path / "game.gif", seed=0, noise=False)
    except (gym.error.DependencyNotInstalled, _CannotDraw) as error:
        print(f"No GIF: {error}")
    print(f"The run is in {folder.path}")
    return 0


def _evaluate(options: argparse.Namespace) -> int:
    player = Player.open(options.model, options.env, dict(options.env_set), options.device)
    with closing(evaluation_env(None, player.env_id, max(options.games, 1), **player.env_kwargs)) as env:
        result = evaluate(player.on(env, options.seed), env, options.games, options.seed, options.max_steps)
    print(json.dumps({"env": player.env_id} | result.to_dict()) if options.json else f"{player.env_id}: {result}")
    return 0


def _study(options: argparse.Namespace) -> int:
    from sb3_rainbow.experiments.studies.runner import Resources, run_study  # scipy.stats is slow to import.

    study = read_study(options.name, _changes(options, "env", "steps", "n_envs"), options.seeds)
    resources = Resources(options.workers, options.cpus_per_run, options.gpus_per_run, options.device, options.ray)
    failures = run_study(study, options.out or Path("studies", study.name), resources)
    return 1 if failures else 0


class _CannotDraw(ValueError):
    pass


def _drawable_env(player: Player) -> gym.Env:
    with make_single_env(player.env_id, **player.env_kwargs) as env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise _CannotDraw(f"{player.env_id} has no 'rgb_array' render mode.")
    return make_single_env(player.env_id, **player.env_kwargs | {"render_mode": "rgb_array"})


def _record(player: Player, path: Path, seed: int, noise: bool) -> float:
    with _drawable_env(player) as env:
        score = pictures.save_gif(env, pictures.play(player.on(env, seed), env, seed, noise), path)
    return score


def _watch(options: argparse.Namespace) -> int:
    player = Player.open(options.model, options.env, dict(options.env_set), options.device)
    path = options.gif
    if path is None:
        try:
            window = Window()
        except gym.error.DependencyNotInstalled as error:
            print(f"{error} Recording a GIF instead.")
            path = pictures.unused_path(Path("game.gif"))
        else:
            with closing(window), _drawable_env(player) as env:
                scores = pictures.play(player.on(env, options.seed), env, options.seed, options.noise)
                print(f"Score {pictures.show(env, scores, window, max(options.speed, 1)):g}")
            return 0
    if path.suffix.lower() != ".gif":
        raise ValueError(f"--gif {path} does not end in .gif: choose a name that does.")
    print(f"Score {_record(player, path, options.seed, options.noise):g}, recorded in {path}")
    return 0


def _check_device(device: str) -> None:
    try:
        th.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:  # SB3 would quietly fall back to the CPU.
        raise ValueError(f"--device {device} cannot be used: {error}") from error


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A pipe on Windows cannot encode the histogram's bars.
    try:
        if options.device != "auto" and not getattr(options, "ray", None):
            _check_device(options.device)
        return options.run(options)
    except _USER_ERRORS as error:
        print(f"snake-rainbow: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return _INTERRUPTED_STATUS
