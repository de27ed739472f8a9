"""The ``snake-rainbow`` command's parser. It imports nothing slow, so that help and usage errors come at once."""

import argparse
import ast
import io
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sb3_rainbow.experiments.snake import AGENTS, PRESETS, SOLVER_NAMES
from sb3_rainbow.experiments.stopping import STOPPED_STATUS, on_stop_signals
from sb3_rainbow.experiments.studies import BUILT_IN_STUDIES

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_SCALES = {"k": 1e3, "m": 1e6}


def _count(text: str) -> int:
    """A whole number, also as 8e6, 8M, 500k or 8_000_000."""
    try:
        scale = _SCALES.get(text[-1:].lower())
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
    key = key.replace("-", "_")
    for parse in (ast.literal_eval, json.loads):
        with suppress(ValueError, SyntaxError):
            return key, parse(value)
    return key, _WORDS.get(value.lower(), value)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="snake-rainbow", description="Rainbow DQN, on Snake or any discrete env.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.add_argument("--env", metavar="ID", help="a registered id; MODULE:ID imports MODULE first")
        sub.add_argument("--env-set", **assignments, help="an argument of the env, such as observation=planes")
        sub.add_argument("--device", default="auto", help="cpu, cuda or auto")
        return sub

    assignments: dict[str, Any] = {"action": "append", "type": _assignment, "default": [], "metavar": "KEY=VALUE"}
    network_help = f"a run folder, a model file or a shipped agent ({', '.join(AGENTS)})"
    model_help = f"{network_help}, or a solver ({', '.join(SOLVER_NAMES)})"

    train = command("train", "train an agent, evaluate it, and leave a run folder")
    train.add_argument("--preset", choices=PRESETS, help="a recipe for Snake (default: self-taught-quick)")
    train.add_argument("--steps", type=_count, metavar="N", help="transitions over all envs")
    train.add_argument("--n-envs", type=_count, metavar="N")
    train.add_argument("--seed", type=_count, metavar="S")
    train.add_argument("--out", type=Path, metavar="DIR", help="a new or empty folder (default: under runs/)")
    train.add_argument("--checkpoint-every", type=_count, metavar="STEPS", help="as well as every minute")
    train.add_argument("--set", **assignments, help="a hyperparameter or setting, such as prioritized=false")
    train.add_argument("--max-steps", type=_count, metavar="N", help="when to cut off a game in evaluations")
    train.add_argument("--resume", type=Path, metavar="RUN", help="carry this run on; with --steps, to N steps in all")
    train.add_argument("--from", dest="start_model", metavar="MODEL", help=f"start from the weights of {network_help}")

    evaluating = command("evaluate", "play seeded games with noise off and on")
    evaluating.add_argument("model", metavar="MODEL", help=model_help)
    evaluating.add_argument("--games", type=_count, default=256, metavar="N")
    evaluating.add_argument("--seed", type=_count, default=0, metavar="S", help="the first game's seed")
    evaluating.add_argument("--max-steps", type=_count, metavar="N", help="when to cut a game off")
    evaluating.add_argument("--json", action="store_true", help="print JSON, with every game's score")

    watch = command("watch", "show a game in a window, or record it")
    watch.add_argument("model", metavar="MODEL", help=model_help)
    watch.add_argument("--gif", type=Path, metavar="FILE", help="write a GIF, and open no window")
    watch.add_argument("--seed", type=_count, default=0, metavar="S")
    watch.add_argument("--noise", action="store_true", help="play with the learned noise")
    watch.add_argument("--explain", action="store_true", help="show each action's return distribution and value")
    watch.add_argument("--speed", type=_count, metavar="N", help="steps a second in the window (default: 60)")

    export = command("export", "write a model as an ONNX graph from observations to Q-values")
    export.add_argument("model", metavar="MODEL", help=network_help)
    export.add_argument("file", type=Path, metavar="FILE.onnx")

    study = command("study", "train variants on several seeds, and report how they compare")
    study.add_argument("name", metavar="NAME", help=f"a TOML file, or {', '.join(BUILT_IN_STUDIES)}")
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


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A pipe on Windows cannot encode the histogram's bars.
    try:
        with on_stop_signals():
            from sb3_rainbow.experiments.command_line import actions

            return actions.run(options)
    except KeyboardInterrupt:
        return STOPPED_STATUS
