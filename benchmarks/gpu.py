"""On a CUDA card, at 2048 games on 20x20: training speeds, and a run of five planes into a CNN."""

import time

import gymnasium as gym
import torch as th

from benchmarks.learning import loop_timer
from benchmarks.timing import MISSING, in_turns
from sb3_rainbow import RainbowDQN, evaluate

_PACING = {"batch_size": 512, "train_freq": 1, "gradient_steps": 4, "seed": 0}


def _steps_per_second(policy: str, device: str, games: int, precision: str = "ieee", **options: object) -> object:
    th.backends.cuda.matmul.fp32_precision = precision
    env = gym.make_vec("Snake-20x20-v0", games)
    model = RainbowDQN(policy, env, device=device, planned_timesteps=10**10, **_PACING, **options)
    return in_turns({"loop": loop_timer(model, steps=100)}, rounds=5)["loop"]  # Acting waits for the card at each step.


def planes_into_a_cnn(device: str, games: int, steps: int) -> dict[str, object]:
    """The published agent's inputs, board and number of games. Its rewards and layers are not known."""
    env, started = gym.make_vec("Snake-20x20-v0", games, observation="planes"), time.perf_counter()
    model = RainbowDQN("CnnPolicy", env, device=device, gamma=0.99, n_steps=8, **_PACING).learn(steps)
    seconds, result = time.perf_counter() - started, evaluate(model, n_games=min(games, 256))
    return {"steps": steps, "seconds": seconds, "noise_off": result.noise_off.mean, "noise_on": result.noise_on.mean}


def measure(games: int = 2048, steps: int = 20_000_000) -> dict[str, object]:
    if not th.cuda.is_available():
        return {"card": MISSING}
    results = {"card": th.cuda.get_device_name(), "five planes into a CNN": planes_into_a_cnn("cuda", games, steps)}
    for policy in ("SnakePolicy", "CnnPolicy"):
        results |= {
            f"{policy}, the host's CPU": _steps_per_second(policy, "cpu", games),
            f"{policy}": _steps_per_second(policy, "cuda", games),
            f"{policy}, cuda_graph=False": _steps_per_second(policy, "cuda", games, cuda_graph=False),
            f"{policy}, compile=True": _steps_per_second(policy, "cuda", games, compile=True),
            f"{policy}, TF32": _steps_per_second(policy, "cuda", games, "tf32"),
        }
    return results
