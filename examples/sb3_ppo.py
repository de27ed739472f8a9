"""SB3's PPO on Snake, through the adapter and with SnakePolicy's view of the board."""

import argparse

import gymnasium as gym
from stable_baselines3 import PPO

from sb3_rainbow import GymnasiumVecEnv, SnakeExtractor, evaluate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1_000_000)
steps = parser.parse_args().steps

env = GymnasiumVecEnv(gym.make_vec("Snake-10x10-v0", num_envs=256))
network = {"features_extractor_class": SnakeExtractor, "net_arch": [128, 128]}
model = PPO(
    "MlpPolicy", env, 1e-3, n_steps=32, batch_size=1024, n_epochs=3, gamma=0.98, policy_kwargs=network, seed=1_000_000
)
model.learn(steps)
print(f"mean score {evaluate(model, 'Snake-10x10-v0').noise_off.mean:.1f}")
