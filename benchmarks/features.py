"""The other features, small and large, each through the interface that users call."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
from gymnasium.wrappers import TransformObservation
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.learning import loop_timer
from benchmarks.timing import in_turns
from sb3_rainbow import GymnasiumVecEnv, RainbowDQN, evaluate, load_pretrained

_STUDY = (
    "seeds = 2\n[settings]\nenv = 'CartPole-v1'\nsteps = 1010\nvalidations = 0\neval_games = 2\n[variants]\na = {}\n"
)


def _as_dict(env: gym.Env) -> gym.Env:
    half = gym.spaces.Box(-np.inf, np.inf, (2,))
    return TransformObservation(env, lambda obs: {"a": obs[:2], "b": obs[2:]}, gym.spaces.Dict(a=half, b=half))


def _boards(side: int) -> Any:
    return GymnasiumVecEnv(gym.make_vec("Snake-20x20-v0", 16, height=side, width=side))


SET_UPS: dict[str, tuple[str, int, Callable[[], Any]]] = {
    "CnnPolicy, 10x10": ("CnnPolicy", 64, lambda: _boards(10)),
    "CnnPolicy, 20x20": ("CnnPolicy", 64, lambda: _boards(20)),
    "CnnPolicy, Atari": ("CnnPolicy", 32, lambda: gym.make_vec("ale_py:ALE/Pong-v5", 16, autoreset_mode="SameStep")),
    "flat, 16 envs": ("MlpPolicy", 128, lambda: make_vec_env("CartPole-v1", 16)),
    "Dict, 16 envs": ("MultiInputPolicy", 128, lambda: make_vec_env("CartPole-v1", 16, wrapper_class=_as_dict)),
    "VecNormalize, 16 envs": ("MlpPolicy", 128, lambda: VecNormalize(make_vec_env("CartPole-v1", 16))),
}


_SHARED = {
    "train_freq": 1,
    "gradient_steps": 4,
    "learning_starts": 160,
    "buffer_size": 10_000,
    "seed": 0,
    "device": "cpu",
}


def rainbow(name: str) -> RainbowDQN:
    policy, batch_size, make = SET_UPS[name]
    return RainbowDQN(policy, make(), batch_size=batch_size, planned_timesteps=10**8, **_SHARED)


def training() -> dict[str, object]:
    """Transitions a second at four updates a vector step, beside SB3's DQN with the same widths and convolutions."""
    results = {}
    for name, (policy, batch_size, make) in SET_UPS.items():
        ours, env = rainbow(name), make()
        network = {"net_arch": ours.policy.net_arch}
        if policy == "CnnPolicy":
            network |= {"features_extractor_class": ours.policy.features_extractor_class}
            network |= {"features_extractor_kwargs": {"shallow": ours.policy.features_extractor_kwargs["shallow"]}}
        env = GymnasiumVecEnv(env) if isinstance(env, gym.vector.VectorEnv) else env
        theirs = DQN(policy, env, policy_kwargs=network, exploration_initial_eps=0.05, batch_size=batch_size, **_SHARED)
        results[name] = in_turns({"RainbowDQN": loop_timer(ours, 2), "SB3 DQN": loop_timer(theirs, 2)}, 0.1, 5)
    return results


def seconds(call: Callable[..., object], *arguments: Any, **options: Any) -> float:
    started = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - started


def full_buffer(folder: Path) -> dict[str, float]:
    def make() -> Any:
        return gym.make_vec("Snake-20x20-v0", 2048)

    model, path = RainbowDQN("SnakePolicy", make(), learning_starts=10**7, seed=0).learn(2_000_000), folder / "run.zip"
    results = {"save": seconds(model.save_checkpoint, path), "load": seconds(RainbowDQN.load_checkpoint, path, make())}
    data = path.read_bytes()
    return results | {"megabytes": len(data) / 1e6, "bare write": seconds((folder / "bare").write_bytes, data)}


def atari_bytes_per_transition(count: int = 30_000) -> float:
    env, process = gym.make_vec("ale_py:ALE/Breakout-v5", 16, episodic_life=True), psutil.Process()
    model = RainbowDQN("CnnPolicy", env, buffer_size=count + 1600, learning_starts=count + 1600).learn(1600)
    before = process.memory_info().rss
    model.learn(count - 16, reset_num_timesteps=False)
    return (process.memory_info().rss - before) / (count - 16)


def commands(folder: Path) -> dict[str, float]:
    (folder / "study.toml").write_text(_STUDY)
    program, options = Path(sys.executable).with_name("snake-rainbow"), {"cwd": folder, "capture_output": True}
    lines = ["--help", "watch pretrained --env Snake-10x10-v0 --gif a.gif", "watch pretrained --gif b.gif"]
    lines += ["study study.toml"]
    return {line: seconds(subprocess.run, [program, *line.split()], check=True, **options) for line in lines}


def measure() -> dict[str, object]:
    results: dict[str, object] = {"atari_bytes_per_transition": atari_bytes_per_transition(), "training": training()}
    model = load_pretrained(device="cpu")
    results["evaluation_seconds"] = {f"{games} games": seconds(evaluate, model, n_games=games) for games in (4, 256)}
    with tempfile.TemporaryDirectory() as folder:
        return results | {"full_buffer": full_buffer(Path(folder)), "command_seconds": commands(Path(folder))}
