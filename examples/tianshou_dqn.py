"""Tianshou's DQN on Snake's "window", with no SB3 (pip install tianshou==2.1.0)."""

import argparse

import gymnasium as gym
import torch as th
from tianshou.algorithm import DQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils.net.common import Net
from tianshou.utils.torch_utils import policy_within_training_step

import snake_gym  # noqa: F401  (registers the ids)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=300_000)
steps = parser.parse_args().steps


def make_envs(count, seed, **arguments):
    # Tianshou brings its own vector env, and fills it with single ones.
    envs = DummyVectorEnv([lambda: gym.make("Snake-10x10-v0", observation="window", **arguments)] * count)
    envs.seed(seed)
    return envs


th.manual_seed(0)
network = Net(state_shape=(2, 11, 11), action_shape=3, hidden_sizes=[128, 128])
policy = DiscreteQLearningPolicy(model=network, action_space=gym.spaces.Discrete(3))
optimizer = AdamOptimizerFactory(lr=1e-3)
algorithm = DQN(policy=policy, optim=optimizer, gamma=0.95, n_step_return_horizon=3, target_update_freq=50)
buffer = VectorReplayBuffer(100_000, 32)
collector = Collector(algorithm, make_envs(32, 1_000_000), buffer, exploration_noise=True)
collector.reset()
with policy_within_training_step(policy):
    for step in range(0, steps, 64):
        policy.set_eps_training(max(0.01, 1 - 5 * step / steps))
        collector.collect(n_step=64)
        algorithm.update(buffer, 128)

games = Collector(algorithm, make_envs(256, 0, death_reward=0))  # So that a game's return is its score.
print(f"mean score {games.collect(n_episode=256, reset_before_collect=True).returns.mean():.1f}")
