"""The models under tests/data/format-N/more."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from toy_envs import Sampled, snakes

from sb3_rainbow import GymnasiumVecEnv
from sb3_rainbow.heads import ImplicitQuantileHead, QuantileHead
from snake_gym.curricula import SizeCurriculum
from snake_gym.penalties import DeathPenalty
from snake_gym.restarts import LateRestarts

IMAGE = spaces.Box(0, 255, (6, 6, 3), np.uint8)
MIXED = spaces.Dict(image=IMAGE, kind=spaces.Discrete(3, start=1), x=spaces.Box(-1, 1, (2,)))
LAYERS = {"net_arch": [4, 4]}
SMALL_CNN = {"policy_kwargs": LAYERS | {"features_extractor_kwargs": {"features_dim": 4}}}
PLAIN = {"distributional": False, "noisy": False, "prioritized": False, "dueling": False}

CASES = {
    "mlp": (lambda: gym.make("CartPole-v1"), "MlpPolicy", PLAIN | {"policy_kwargs": LAYERS, "learning_rate": 0.002}),
    "normalised": (
        lambda: VecNormalize(VecFrameStack(make_vec_env("CartPole-v1", 2), 2)),
        "MlpPolicy",
        {"policy_kwargs": LAYERS, "v_min": -1},
    ),
    "cnn": (lambda: Sampled(IMAGE), "CnnPolicy", SMALL_CNN),
    # Format 1 took this board's rows for its channels.
    "cnn-float": (lambda: Sampled(spaces.Box(0, 1, (5, 5, 2))), "CnnPolicy", SMALL_CNN),
    "dict": (
        lambda: Sampled(MIXED),
        "MultiInputPolicy",
        {"policy_kwargs": LAYERS | {"features_extractor_kwargs": {"cnn_output_dim": 4}}},
    ),
    "snake": (lambda: snakes(2, observation="planes", actions="absolute"), "SnakePolicy", {"policy_kwargs": LAYERS}),
    "stacked": (
        lambda: VecFrameStack(GymnasiumVecEnv(snakes(2, height=10, width=10)), 2, "first"),
        "MlpPolicy",
        {"policy_kwargs": {"net_arch": [2], "separate_streams": True}, "head": "hl_gauss", "use_masking": True},
    ),
    "shallow": (lambda: Sampled(IMAGE), "CnnPolicy", {"policy_kwargs": {"net_arch": [2]}, "risk": "capped_entropic"}),
    "searching": (lambda: gym.make("MountainCar-v0"), "MlpPolicy", {"policy_kwargs": LAYERS}),
    "beyond": (
        lambda: snakes(2),
        "CnnPolicy",
        {"policy_kwargs": {"net_arch": [2]}, "head": ImplicitQuantileHead(2, 2, 2), "target": "munchausen"}
        | {"use_masking": True, "target_update_interval": 16, "exploration_final_eps": 0.2},
    ),
    "tuple": (lambda: gym.make("Blackjack-v1"), "MlpPolicy", {"policy_kwargs": LAYERS}),
    "curriculum": (
        lambda: DeathPenalty(LateRestarts(SizeCurriculum(snakes(2), [4, 6], 0, 2), 0.5, 0), [(0, 0), (99, 1)]),
        "SnakePolicy",
        {"policy_kwargs": LAYERS, "head": QuantileHead(3), "risk": "cvar", "target": "max_q"},
    ),
}
FIRST_FORMAT = dict.fromkeys(CASES, 1) | {"stacked": 2, "curriculum": 2, "shallow": 3, "searching": 3, "beyond": 4}
FIRST_FORMAT["tuple"] = 5
WITH_CHECKPOINTS = ("mlp", "normalised", "stacked", "curriculum", "searching", "beyond", "tuple")


def observations_for(space):
    """Three observations that depend on no library's random streams."""
    if isinstance(space, spaces.Dict):
        return {key: observations_for(part) for key, part in space.items()}
    if isinstance(space, spaces.Discrete):
        return space.start + np.arange(3) % space.n
    shape = batch_space(space, 3).shape
    return (np.arange(np.prod(shape)).reshape(shape) % 7 == 0).astype(space.dtype)
