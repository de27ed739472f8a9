"""Updates a second on CartPole: 256 envs, two layers of 256, batch 256, n = 3, one update per vector step."""

import time
from typing import Any

import gymnasium as gym
from sb3_contrib import QRDQN
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.processes import peer
from benchmarks.timing import calls_per_second
from sb3_rainbow import RainbowDQN

_SHARED = {"batch_size": 256, "n_steps": 3, "train_freq": 1, "gradient_steps": 1, "buffer_size": 256_000}
_SHARED |= {"learning_starts": 2560, "seed": 0, "device": "cpu"}


def loop_rate(model: Any, seconds: float = 4.0) -> float:
    """Updates a second in ``learn()``, with acting, stepping and storing counted."""
    marks: list[tuple[float, int]] = []

    def keep_going(*_: object) -> bool:
        if model._n_updates > 20:
            marks.append((time.perf_counter(), model._n_updates))
        return len(marks) < 2 or marks[-1][0] - marks[0][0] < seconds

    model.learn(10**10, keep_going)
    return (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])


def _rates(model: Any) -> dict[str, float]:
    return {"whole_loop": loop_rate(model), "update_alone": 10 * calls_per_second(lambda: model.train(10, 256))}


def measure() -> dict[str, object]:
    layers = {"net_arch": [256, 256]}

    def rainbow(env: Any) -> RainbowDQN:
        return RainbowDQN("MlpPolicy", env, policy_kwargs=layers, **_SHARED)

    qrdqn = QRDQN("MlpPolicy", make_vec_env("CartPole-v1", 256), policy_kwargs=layers | {"n_quantiles": 51}, **_SHARED)
    return {
        "RainbowDQN": _rates(rainbow(make_vec_env("CartPole-v1", 256))),
        "RainbowDQN, native vector env": _rates(rainbow(gym.make_vec("CartPole-v1", 256))),
        "QRDQN": _rates(qrdqn),
        "Tianshou Rainbow": {
            "whole_loop": peer("tianshou", "tianshou_loop"),
            "update_alone": peer("tianshou", "tianshou_updates"),
        },
    }
