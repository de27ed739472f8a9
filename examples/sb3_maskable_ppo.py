"""sb3-contrib's MaskablePPO on Snake. The masks rule out moves that die at once."""

import argparse

import gymnasium as gym
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy

from sb3_rainbow import GymnasiumVecEnv, SnakeExtractor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1_000_000)
steps = parser.parse_args().steps

env = GymnasiumVecEnv(gym.make_vec("Snake-10x10-v0", num_envs=256))
network = {"features_extractor_class": SnakeExtractor, "net_arch": [128, 128]}
model = MaskablePPO(
    "MlpPolicy", env, 1e-3, n_steps=32, batch_size=1024, n_epochs=3, gamma=0.98, policy_kwargs=network, seed=1_000_000
)
model.learn(steps)

# sb3-contrib's own evaluation hands the masks to the model. With no reward for death, return equals score.
games = GymnasiumVecEnv(gym.make_vec("Snake-10x10-v0", num_envs=256, death_reward=0))
games.seed(0)
print(f"mean score {evaluate_policy(model, games, n_eval_episodes=256)[0]:.1f}")
