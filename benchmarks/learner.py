"""Updates, and steps with all else counted, a second on CartPole.

256 envs, two layers of 256, batch 256, n = 3, and one update a vector step.
"""

from typing import Any

import gymnasium as gym
from sb3_contrib import QRDQN
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.learning import loop_timer
from benchmarks.processes import peer
from benchmarks.timing import in_turns, timer
from sb3_rainbow import RainbowDQN

_LAYERS = {"net_arch": [256, 256]}
_SHARED = {"batch_size": 256, "n_steps": 3, "train_freq": 1, "gradient_steps": 1, "buffer_size": 256_000}
_SHARED |= {"learning_starts": 2560, "seed": 0, "device": "cpu"}


def rainbow(env: Any) -> RainbowDQN:
    return RainbowDQN("MlpPolicy", env, policy_kwargs=_LAYERS, planned_timesteps=10**9, **_SHARED)


def measure() -> dict[str, object]:
    ours, native = rainbow(make_vec_env("CartPole-v1", 256)), rainbow(gym.make_vec("CartPole-v1", 256))
    qrdqn = QRDQN("MlpPolicy", make_vec_env("CartPole-v1", 256), policy_kwargs=_LAYERS | {"n_quantiles": 51}, **_SHARED)
    with peer("tianshou", "tianshou_loop") as tianshou:
        loops = {"RainbowDQN": loop_timer(ours), "RainbowDQN, native vector env": loop_timer(native)}
        whole_loop = in_turns(loops | {"QRDQN": loop_timer(qrdqn), "Tianshou Rainbow": tianshou})
    with peer("tianshou", "tianshou_updates") as tianshou:
        updates = {
            "RainbowDQN": timer(lambda: ours.train(10, 256), 10),
            "QRDQN": timer(lambda: qrdqn.train(10, 256), 10),
        }
        return {"update_alone": in_turns(updates | {"Tianshou Rainbow": tianshou}, rounds=21), "whole_loop": whole_loop}
