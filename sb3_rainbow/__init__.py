"""Rainbow DQN for Stable-Baselines3."""

from sb3_rainbow.buffers import CompactReplayBuffer
from sb3_rainbow.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_rainbow.prioritized import PrioritizedReplayBuffer
from sb3_rainbow.rainbow import RainbowDQN
from sb3_rainbow.snake_policy import SnakeExtractor, SnakePolicy
from sb3_rainbow.vec_env import GymnasiumVecEnv
