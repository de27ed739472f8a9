"""sb3-contrib's QRDQN on Snake, through the adapter and with SnakePolicy's view of the board."""

import argparse

import gymnasium as gym
from sb3_contrib import QRDQN

from sb3_rainbow import GymnasiumVecEnv, SnakeExtractor, evaluate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1_000_000)
steps = parser.parse_args().steps

model = QRDQN(
    "MlpPolicy",
    GymnasiumVecEnv(gym.make_vec("Snake-10x10-v0", num_envs=256)),
    learning_rate=1e-3,
    buffer_size=200_000,
    learning_starts=2560,
    batch_size=256,
    gamma=0.98,
    train_freq=1,  # In vector steps.
    n_steps=4,
    target_update_interval=20 * 256,  # In transitions.
    exploration_fraction=0.1,
    exploration_final_eps=0.002,
    policy_kwargs={"features_extractor_class": SnakeExtractor, "net_arch": [128, 128], "n_quantiles": 16},
    seed=1_000_000,
)
model.learn(steps)
print(f"mean score {evaluate(model, 'Snake-10x10-v0').noise_off.mean:.1f}")
