"""Rainbow DQN for Stable-Baselines3."""

from sb3_rainbow.buffers import CompactReplayBuffer
from sb3_rainbow.callbacks import EvaluationCallback
from sb3_rainbow.evaluation import evaluate
from sb3_rainbow.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_rainbow.pretrained import load_pretrained
from sb3_rainbow.prioritized import PrioritizedReplayBuffer
from sb3_rainbow.rainbow import RainbowDQN
from sb3_rainbow.resets import PeriodicResetCallback
from sb3_rainbow.schedules import HoldThenDecay
from sb3_rainbow.snake_policy import SnakeExtractor, SnakePolicy
from sb3_rainbow.vec_env import GymnasiumVecEnv

__all__ = [
    "CnnPolicy",
    "CompactReplayBuffer",
    "EvaluationCallback",
    "GymnasiumVecEnv",
    "HoldThenDecay",
    "MlpPolicy",
    "MultiInputPolicy",
    "PeriodicResetCallback",
    "PrioritizedReplayBuffer",
    "RainbowDQN",
    "SnakeExtractor",
    "SnakePolicy",
    "evaluate",
    "load_pretrained",
]
