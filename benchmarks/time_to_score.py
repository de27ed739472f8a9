"""Wall time from a cold start to an evaluation mean of 73 on 20x20, beside SB3's algorithms on the same view."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

TARGET, LIMIT_SECONDS, CHECK_SECONDS = 73, 120, 10


def _build(name: str, elapsed: Callable[[], float]) -> tuple[Any, int]:
    """A model, and its budget in steps."""
    import gymnasium as gym
    from sb3_contrib import QRDQN
    from stable_baselines3 import DQN, PPO

    from sb3_rainbow import GymnasiumVecEnv, HoldThenDecay, RainbowDQN, SnakeExtractor
    from sb3_rainbow.experiments.building import build_model
    from sb3_rainbow.experiments.settings import settings_for

    if name == "RainbowDQN, quick preset":
        settings = settings_for("quick", {})
        return build_model(settings, "cpu"), settings.steps
    env = gym.make_vec("Snake-20x20-v0", 2048)

    # The learning rate decays by the clock, so that each agent is at its best when the time is up.
    def rate(_: float) -> float:
        return HoldThenDecay(1e-3)(1 - elapsed() / LIMIT_SECONDS)

    if name == "RainbowDQN":
        return RainbowDQN("SnakePolicy", env, rate, seed=0, device="cpu"), 8_000_000

    # SB3's defaults are meant for one env, so the peers get Rainbow's view, layers and pacing.
    network, budget = {"features_extractor_class": SnakeExtractor, "net_arch": [128, 128]}, 100_000_000
    shared = {"learning_rate": rate, "seed": 2_000_000, "device": "cpu"}
    if name == "PPO":
        options = {"n_steps": 32, "batch_size": 2048, "n_epochs": 3, "policy_kwargs": network}
        return PPO("MlpPolicy", GymnasiumVecEnv(env), **options, **shared), budget
    shared |= {"buffer_size": 1_000_000, "learning_starts": 20_480, "batch_size": 512, "gamma": 0.997, "n_steps": 8}
    shared |= {"train_freq": 1, "gradient_steps": 4, "target_update_interval": 5 * 2048}
    shared |= {"exploration_fraction": 300_000 / budget, "exploration_final_eps": 0.001}
    if name == "DQN":
        return DQN("MlpPolicy", GymnasiumVecEnv(env), policy_kwargs=network, **shared), budget
    return QRDQN("MlpPolicy", GymnasiumVecEnv(env), policy_kwargs=network | {"n_quantiles": 16}, **shared), budget


def _race(name: str, started: float, cache: str) -> dict[str, Any]:
    os.environ["NUMBA_CACHE_DIR"] = cache  # Empty, so that compiling counts.
    from sb3_rainbow import evaluate

    model, budget = _build(name, lambda: time.time() - started)
    curve: list[tuple[float, int, float]] = []

    def check() -> None:
        nonlocal started
        paused = time.time()
        result = evaluate(model, "Snake-20x20-v0", n_games=64, seed=1_000_000)
        curve.append((paused - started, model.num_timesteps, max(result.noise_off.mean, result.noise_on.mean)))
        started += time.time() - paused  # Evaluating is off the clock.

    def keep_going(*_: object) -> bool:
        if time.time() - started >= (curve[-1][0] if curve else CHECK_SECONDS) + CHECK_SECONDS:
            check()
        return not curve or (curve[-1][2] < TARGET and curve[-1][0] < LIMIT_SECONDS)

    model.learn(budget, keep_going)
    return {"seconds": curve[-1][0] if curve[-1][2] >= TARGET else "not reached", "seconds_steps_mean": curve}


def measure() -> dict[str, object]:
    results = {}
    for name in ("RainbowDQN", "RainbowDQN, quick preset", "DQN", "QRDQN", "PPO"):
        with (
            tempfile.TemporaryDirectory() as cache,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            results[name] = pool.submit(_race, name, time.time(), cache).result()
    return results
