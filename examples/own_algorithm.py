"""PrioritizedReplayBuffer in an algorithm of your own: n-step DQN on CartPole, in plain torch."""

import argparse
import copy

import gymnasium as gym
import numpy as np
import torch as th
from torch import nn

from sb3_rainbow import PrioritizedReplayBuffer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=40_000)
steps = parser.parse_args().steps

th.manual_seed(0)
env, rng = gym.make("CartPole-v1"), np.random.default_rng(0)
buffer = PrioritizedReplayBuffer(50_000, env.observation_space, env.action_space, "cpu", n_steps=5, gamma=0.99, seed=0)
network = nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2))
target, optimizer = copy.deepcopy(network), th.optim.Adam(network.parameters(), 5e-4)

observation, _ = env.reset(seed=0)
returns = [0.0]
for step in range(steps):
    explores = rng.random() < max(0.01, 1 - 5 * step / steps)
    action = int(rng.integers(2) if explores else network(th.as_tensor(observation)).argmax())
    next_observation, reward, terminated, truncated, _ = env.step(action)
    # SB3's add(): a row for each env, and a timeout marked in the info so that its value is bootstrapped.
    info = {"TimeLimit.truncated": truncated and not terminated}
    buffer.add(observation[None], next_observation[None], [action], [reward], [terminated or truncated], [info])
    observation, returns[-1] = next_observation, returns[-1] + reward
    if terminated or truncated:
        observation, _ = env.reset()
        returns.append(0.0)

    if step >= 500 and step % 4 == 0:
        buffer.beta = 0.4 + 0.6 * step / steps
        batch = buffer.sample(128)
        with th.no_grad():
            next_values = target(batch.next_observations).amax(dim=1, keepdim=True)
            targets = batch.rewards + batch.discounts * (1 - batch.dones) * next_values
        errors = network(batch.observations).gather(1, batch.actions) - targets
        optimizer.zero_grad()
        (batch.weights * errors**2).mean().backward()
        optimizer.step()
        buffer.update_priorities(batch.indices, errors.abs())
    if step % 200 == 0:
        target.load_state_dict(network.state_dict())
print(f"mean score {np.mean(returns[-11:-1]):.1f} over the last ten training episodes")
