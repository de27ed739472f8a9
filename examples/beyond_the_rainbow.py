"""The agent of "Beyond the Rainbow" (Clark et al. 2025, arXiv 2411.03820) on Atari, with most of the paper's settings.

It needs the atari extra, and in practice a GPU. A step is four frames.
"""

import argparse

import ale_py
import gymnasium as gym

from sb3_rainbow import RainbowDQN, evaluate
from sb3_rainbow.networks import ImpalaCNN

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="ALE/Breakout-v5")
parser.add_argument("--steps", type=int, default=50_000_000)
parser.add_argument("--n-envs", type=int, default=64)
parser.add_argument("--games", type=int, default=100, help="in the final evaluation")
parser.add_argument("--max-steps", type=int, help="cuts those games off")
options = parser.parse_args()

gym.register_envs(ale_py)
model = RainbowDQN(
    "CnnPolicy",
    gym.make_vec(options.env, options.n_envs, repeat_action_probability=0.25),
    head="iqn",
    target="munchausen",
    policy_kwargs={
        "features_extractor_class": ImpalaCNN,
        "net_arch": [512],
        "separate_streams": True,
        "layer_norm": False,
    },
    learning_rate=1e-4,
    gamma=0.997,
    n_steps=3,
    alpha=0.2,
    buffer_size=min(2**20, options.steps),
    learning_starts=min(200_000, options.steps * 9 // 10),
    batch_size=4 * options.n_envs,
    train_freq=1,
    gradient_steps=1,
    target_update_gradient_steps=500,
    exploration_final_eps=0.01,
    exploration_fraction=0.04,
    seed=0,
).learn(options.steps, progress_bar=True)
print(f"mean score {evaluate(model, n_games=options.games, max_steps=options.max_steps).noise_off.mean:.1f}")
