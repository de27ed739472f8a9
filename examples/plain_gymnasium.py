"""A plain Gymnasium loop with no SB3 and no torch: tabular Q-learning on the 11 "features"."""

import argparse

import gymnasium as gym
import numpy as np

import snake_gym  # noqa: F401  (registers the ids)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=5_000_000)
steps = parser.parse_args().steps

env = gym.make_vec("Snake-10x10-v0", num_envs=256, observation="features")
rng, bits = np.random.default_rng(0), 2 ** np.arange(11)
q = np.zeros((2**11, 3))

states = env.reset(seed=1_000_000)[0] @ bits
resetting = np.zeros(env.num_envs, bool)
for step in range(0, steps, env.num_envs):
    explores = rng.random(env.num_envs) < 0.2 * (1 - step / steps)
    actions = np.where(explores, rng.integers(3, size=env.num_envs), q[states].argmax(axis=1))
    observations, rewards, terminated, truncated, _ = env.step(actions)
    next_states = observations @ bits
    errors = rewards + 0.9 * q[next_states].max(axis=1) * ~terminated - q[states, actions]
    # The step after a game's end only resets it, so it is no transition to learn from.
    q[states[~resetting], actions[~resetting]] += 0.01 * errors[~resetting]
    states, resetting = next_states, terminated | truncated

# Count each game's first episode alone: taking the first to finish would favour short games.
observations, _ = env.reset(seed=0)
scores, playing = np.zeros(env.num_envs), np.ones(env.num_envs, bool)
while playing.any():
    observations, _, terminated, truncated, info = env.step(q[observations @ bits].argmax(axis=1))
    scores[playing] = info["score"][playing]
    playing &= ~(terminated | truncated)
print(f"mean score {scores.mean():.1f}")
