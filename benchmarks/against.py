"""python -m benchmarks.against COMMIT [NAME ...]: this code's speed over that of an earlier commit, in turns.

The set-ups are those of the other benchmarks. ``--threads 1`` keeps both on one core, and ``--compile`` gives this
code, and not the commit, ``compile=True``.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.env_util import make_vec_env

from benchmarks import features, learner, one_env
from benchmarks.env import random_play
from benchmarks.host import host_timer
from benchmarks.learning import loop_timer, on_one_env
from benchmarks.processes import ROOT, timer_process
from benchmarks.replay import filled_buffer
from benchmarks.timing import Timer, serve, timer
from sb3_rainbow import RainbowDQN, evaluate, load_pretrained

_ROUNDS, _SECONDS = 9, 0.3


def _readme(**options: Any) -> Timer:
    env = gym.make_vec("Snake-20x20-v0", 2048)
    return loop_timer(RainbowDQN("SnakePolicy", env, seed=0, device="cpu", planned_timesteps=10**9, **options), 5)


def _update_alone() -> Timer:
    model = learner.rainbow(gym.make_vec("CartPole-v1", 256)).learn(5120)
    return timer(lambda: model.train(10, 256), 10)


def _evaluation(games: int) -> Timer:
    model = load_pretrained(device="cpu")
    evaluate(model, "Snake-6x6-v0", n_games=games)
    return lambda seconds: 1 / features.seconds(evaluate, model, n_games=games) if seconds else 0


SET_UPS: dict[str, Callable[..., Timer]] = {
    "env": random_play,
    "replay": lambda: filled_buffer("planes", 1_000_000)[1],
    "readme": _readme,
    "host": host_timer,
    "one env": partial(on_one_env, RainbowDQN, "CartPole-v1", **one_env.OURS),
    "one env, parts off": partial(on_one_env, RainbowDQN, "CartPole-v1", **one_env.OURS, **one_env.PARTS_OFF),
    "256 envs": lambda: loop_timer(learner.rainbow(make_vec_env("CartPole-v1", 256))),
    "256 native envs": lambda: loop_timer(learner.rainbow(gym.make_vec("CartPole-v1", 256))),
    "update alone": _update_alone,
    **{name: lambda name=name: loop_timer(features.rainbow(name), 2) for name in features.SET_UPS},
    "evaluate 4": partial(_evaluation, 4),
    "evaluate 256": partial(_evaluation, 256),
}


def speed_up(name: str, old_tree: Path, threads: int, compile: bool) -> tuple[float, float]:
    """The median of the rounds' ratios, and this code's median rate."""
    command = [sys.executable, "-m", "benchmarks.against", "serve", name]
    env = os.environ | {"OMP_NUM_THREADS": str(threads), "NUMBA_NUM_THREADS": str(threads)}
    rounds = 1 if name.startswith("evaluate") else _ROUNDS
    with (
        timer_process(command, env=env, cwd=old_tree) as old,
        timer_process(command + ["--compile"] * compile, env=env) as new,
    ):
        rates = [(old(_SECONDS), new(_SECONDS)) for _ in range(rounds)]
    return statistics.median(ours / theirs for theirs, ours in rates), statistics.median(ours for _, ours in rates)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.against", description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{'; '.join(SET_UPS)} (default: all)")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()
    if options.commit == "serve":
        serve(SET_UPS[options.names[0]](**{"compile": True} if options.compile else {}))
        return
    # The commit's packages beside today's benchmarks. They are kept, so that numba compiles them once.
    commit = subprocess.check_output(["git", "rev-parse", options.commit], cwd=ROOT, text=True).strip()
    old_tree = Path(tempfile.gettempdir(), f"snake-rainbow-{commit}")
    if not old_tree.exists():
        old_tree.mkdir()
        archive = subprocess.check_output(["git", "archive", commit, "snake_gym", "sb3_rainbow"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=old_tree, check=True)
    shutil.copytree(
        ROOT / "benchmarks", old_tree / "benchmarks", dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*")
    )
    for name in options.names or SET_UPS:
        ratio, rate = speed_up(name, old_tree, options.threads, options.compile)
        print(f"{name:24} {ratio:5.2f}x  {rate:12,.2f} a second", flush=True)


if __name__ == "__main__":
    main()
