"""RainbowDQN's defaults on public tasks: the last model's mean over 100 games. It needs the ``benchmarks`` extra.

``python -m benchmarks.tasks NAME SEED`` repeats one run, and puts it among the saved results.
"""

import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch as th
from filelock import FileLock

from benchmarks.processes import ROOT
from sb3_rainbow import RainbowDQN, evaluate

_GAMES = 100
_MINATAR = ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")
# The id, envs, steps and training seeds.
TASKS = {
    "CartPole": ("CartPole-v1", 1, 60_000, 3),
    "LunarLander": ("LunarLander-v3", 1, 100_000, 3),
    "LunarLander-8": ("LunarLander-v3", 8, 100_000, 3),
    "MountainCar": ("MountainCar-v0", 1, 120_000, 3),
    "Taxi": ("Taxi-v4", 8, 50_000, 3),
} | {game: (f"MinAtar/{game}-v0", 16, 500_000, 1) for game in _MINATAR}
_STATED: dict[str, dict[str, Any]] = {
    "Taxi": {"use_masking": True},
    "Seaquest": {"policy_kwargs": {"features_extractor_kwargs": {"channels": "last"}}},  # 10x10x10 does not tell.
}


def taxi_optimum(games: int) -> float:
    """The best possible mean on evaluate's seeds, by value iteration on the env's own table."""
    env = gym.make(TASKS["Taxi"][0])
    table, values = env.get_wrapper_attr("P"), defaultdict[int, float](float)
    for _ in range(50):  # No best route is half as long.
        for state, actions in table.items():
            values[state] = max(
                sum(chance * (reward + (0 if ends else values[after])) for chance, after, reward, ends in outcomes)
                for outcomes in actions.values()
            )
    return statistics.fmean(values[env.reset(seed=seed)[0]] for seed in range(games))


def run(name: str, seed: int) -> dict[str, float]:
    env_id, envs, steps, _ = TASKS[name]
    th.set_num_threads(1)
    if name in _MINATAR and env_id not in gym.registry:
        import minatar.gym

        minatar.gym.register_envs()
    env, policy = gym.make_vec(env_id, envs) if envs > 1 else env_id, "CnnPolicy" if name in _MINATAR else "MlpPolicy"
    started = time.process_time()
    model = RainbowDQN(policy, env, seed=seed, device="cpu", **_STATED.get(name, {})).learn(steps)
    seconds, result = time.process_time() - started, evaluate(model, n_games=_GAMES)
    training = statistics.fmean(float(episode["r"]) for episode in model.ep_info_buffer or ())
    figures = {"noise_off": result.noise_off.mean, "noise_on": result.noise_on.mean, "last_training_episodes": training}
    figures |= {"optimum": taxi_optimum(_GAMES)} if name == "Taxi" else {}
    return figures | {"cpu_seconds": round(seconds)}


def measure() -> dict[str, object]:
    runs = [(name, seed) for name, (*_, seeds) in TASKS.items() for seed in range(seeds)]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        results = pool.map(run, *zip(*runs, strict=True))
        return {f"{name}, seed {seed}": each for (name, seed), each in zip(runs, results, strict=True)}


if __name__ == "__main__":
    path, (name, seed) = ROOT / "benchmarks" / "results" / "tasks.json", sys.argv[1:]
    print(result := run(name, int(seed)))
    with FileLock(Path(tempfile.gettempdir(), "snake-rainbow-tasks.lock")):
        saved = json.loads(path.read_text())
        saved["results"][f"{name}, seed {seed}"] = result
        path.write_text(json.dumps(saved) + "\n")
