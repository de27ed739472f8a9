"""SB3's DQN and PPO: on RL Zoo 2.9.2's tuned settings where it has them, and on SB3's defaults elsewhere."""

from typing import Any

import gymnasium as gym
import torch as th
from minigrid.wrappers import FlatObsWrapper
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize
from torch import nn

from benchmarks.suite.tasks import SuiteTask

_WIDE = {"net_arch": [256, 256]}
_LANDER_DQN = {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "gradient_steps": -1,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
    "policy_kwargs": _WIDE,
}
_ZOO_DQN: dict[str, dict[str, Any]] = {
    "Acrobot-v1": _LANDER_DQN,
    "LunarLander-v3": _LANDER_DQN,
    "CartPole-v1": {
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "target_update_interval": 10,
        "train_freq": 256,
        "gradient_steps": 128,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
        "policy_kwargs": _WIDE,
    },
    "MountainCar-v0": {
        "learning_rate": 4e-3,
        "batch_size": 128,
        "buffer_size": 10_000,
        "learning_starts": 1000,
        "gamma": 0.98,
        "target_update_interval": 600,
        "train_freq": 16,
        "gradient_steps": 8,
        "exploration_fraction": 0.2,
        "exploration_final_eps": 0.07,
        "policy_kwargs": _WIDE,
    },
}
_ZOO_PPO: dict[str, dict[str, Any]] = {
    "Acrobot-v1": {"n_envs": 16, "normalize": True, "n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4},
    "MountainCar-v0": {"n_envs": 16, "normalize": True, "n_steps": 16, "gae_lambda": 0.98, "n_epochs": 4},
    "LunarLander-v3": {
        "n_envs": 16,
        "n_steps": 1024,
        "gae_lambda": 0.98,
        "gamma": 0.999,
        "n_epochs": 4,
        "ent_coef": 0.01,
    },
    "CartPole-v1": {
        "n_envs": 8,
        "n_steps": 32,
        "batch_size": 256,
        "gae_lambda": 0.8,
        "gamma": 0.98,
        "n_epochs": 20,
        "learning_rate": LinearSchedule(1e-3, 0, 1),
        "clip_range": LinearSchedule(0.2, 0, 1),
    },
}
_MINIGRID_PPO = {"n_envs": 8, "normalize": True, "n_steps": 128, "learning_rate": 2.5e-4}


class MinAtarCNN(BaseFeaturesExtractor):
    """The network of Young and Tian 2019, since SB3's own CNN cannot read a board this small."""

    def __init__(self, observation_space: gym.spaces.Box) -> None:
        super().__init__(observation_space, 128)
        convolution = nn.Conv2d(observation_space.shape[-1], 16, 3)
        self.layers = nn.Sequential(convolution, nn.ReLU(), nn.Flatten(), nn.Linear(16 * 8 * 8, 128), nn.ReLU())

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.layers(observations.permute(0, 3, 1, 2))


# The Zoo has no settings for MinAtar. These are its settings for Atari, but DQN takes the rate, the warm-up and the
# target period of Young and Tian, and gathers four of its batches into one for each step of the 16 envs.
_MINATAR_BODY = {"features_extractor_class": MinAtarCNN, "net_arch": []}
_MINATAR_DQN = {
    "n_envs": 16,
    "train_freq": 1,
    "batch_size": 128,
    "learning_rate": 2.5e-4,
    "buffer_size": 100_000,
    "learning_starts": 5000,
    "target_update_interval": 1000,
    "exploration_final_eps": 0.01,
    "policy_kwargs": _MINATAR_BODY,
}
_MINATAR_PPO = {
    "n_envs": 8,
    "n_steps": 128,
    "n_epochs": 4,
    "batch_size": 256,
    "learning_rate": LinearSchedule(2.5e-4, 0, 1),
    "clip_range": LinearSchedule(0.1, 0, 1),
    "ent_coef": 0.01,
    "policy_kwargs": _MINATAR_BODY,
}


def dqn(task: SuiteTask, seed: int) -> BaseAlgorithm:
    settings = _MINATAR_DQN if task.is_minatar else _ZOO_DQN.get(task.env_id, {})
    return _build(DQN, task, seed, **{"buffer_size": task.steps} | settings)


def ppo(task: SuiteTask, seed: int) -> BaseAlgorithm:
    if task.is_minigrid:
        return _build(PPO, task, seed, **_MINIGRID_PPO)
    return _build(PPO, task, seed, **_MINATAR_PPO if task.is_minatar else _ZOO_PPO.get(task.env_id, {}))


def _build(
    algorithm: Any, task: SuiteTask, seed: int, n_envs: int = 1, normalize: bool = False, **settings: Any
) -> BaseAlgorithm:
    env: VecEnv = DummyVecEnv([lambda: _readable_env(task)] * n_envs)
    if normalize:
        env = VecNormalize(env, gamma=settings.get("gamma", 0.99))
    policy = "MlpPolicy" if task.is_minigrid else task.policy
    # The same Adam in fewer calls, as RainbowDQN has it. PPO's epsilon is the one that SB3 would have given it.
    adam = {"fused": True, "eps": 1e-5 if algorithm is PPO else 1e-8}
    settings["policy_kwargs"] = settings.get("policy_kwargs", {}) | {"optimizer_kwargs": adam}
    return algorithm(policy, env, seed=seed, device="cpu", **settings)


def _readable_env(task: SuiteTask) -> gym.Env:
    if task.is_minigrid:  # As the Zoo has it.
        return FlatObsWrapper(gym.make(task.env_id))
    env = task.make()
    return gym.wrappers.FlattenObservation(env) if isinstance(env.observation_space, gym.spaces.Tuple) else env
