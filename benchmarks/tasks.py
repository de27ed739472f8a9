"""RainbowDQN's defaults on a suite of tasks, beside SB3's DQN and PPO. It needs the ``benchmarks`` extra.

The whole suite takes hours. ``python -m benchmarks.tasks`` saves each run as it ends and skips those already saved,
so it can be stopped, and started again. Its options choose tasks, agents and seeds.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gymnasium as gym
import torch as th
from filelock import FileLock

from benchmarks.processes import ROOT
from benchmarks.suite import baselines
from benchmarks.suite.tasks import TASKS, SuiteTask
from sb3_rainbow import RainbowDQN, evaluate

RESULTS = ROOT / "benchmarks" / "results" / "tasks.json"


def rainbow(task: SuiteTask, seed: int) -> RainbowDQN:
    env = gym.vector.SyncVectorEnv([task.make] * task.n_envs) if task.n_envs > 1 else task.make()
    return RainbowDQN(task.policy, env, seed=seed, device="cpu", **task.stated)


AGENTS = {"rainbow": rainbow, "dqn": baselines.dqn, "ppo": baselines.ppo}


def taxi_optimum() -> float:
    """The best possible mean on evaluate's seeds, by value iteration on the env's own table."""
    task = TASKS["Taxi"]
    env = task.make()
    table = env.get_wrapper_attr("P")
    values = defaultdict[int, float](float)
    for _ in range(50):  # No best route is half as long.
        for state, actions in table.items():
            values[state] = max(
                sum(chance * (reward + (0 if ends else values[after])) for chance, after, reward, ends in outcomes)
                for outcomes in actions.values()
            )
    return statistics.fmean(values[env.reset(seed=seed)[0]] for seed in range(task.games))


def run(name: str, agent: str, seed: int) -> dict[str, float]:
    """The last model's mean scores, and the CPU seconds that its training took."""
    task = TASKS[name]
    th.set_num_threads(1)
    started = time.process_time()
    model = AGENTS[agent](task, seed).learn(task.steps)
    seconds = time.process_time() - started
    result = evaluate(model, n_games=task.games)
    figures = {"noise_off": result.noise_off.mean, "noise_on": result.noise_on.mean, "cpu_seconds": round(seconds)}
    return figures | ({"optimum": taxi_optimum()} if name == "Taxi" else {})


def runs_of(names: list[str], agents: list[str]) -> dict[str, tuple[str, str, int]]:
    runs = [(name, agent, seed) for name in names for agent in agents for seed in range(TASKS[name].seeds)]
    return {"{}, {}, seed {}".format(*each): each for each in runs}


def measure() -> dict[str, object]:
    runs = runs_of(list(TASKS), list(AGENTS))
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        return dict(zip(runs, pool.map(run, *zip(*runs.values(), strict=True)), strict=True))


def _save(label: str, figures: dict[str, float]) -> None:
    with FileLock(Path(tempfile.gettempdir(), "snake-rainbow-tasks.lock")):  # Several commands may run side by side.
        saved = json.loads(RESULTS.read_text())
        saved["results"][label] = figures
        RESULTS.write_text(json.dumps(saved) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tasks", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS), metavar="NAME")
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3))
    parser.add_argument("--again", action="store_true", help="replace the runs that are already saved")
    options = parser.parse_args()
    for label, (name, agent, seed) in runs_of(options.tasks, options.agents).items():
        is_saved = label in json.loads(RESULTS.read_text())["results"]
        if seed in options.seeds and (options.again or not is_saved):
            figures = run(name, agent, seed)
            print(label, figures, flush=True)
            _save(label, figures)


if __name__ == "__main__":
    main()
