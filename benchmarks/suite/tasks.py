"""The suite's tasks, each with its budget."""

from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import minatar.gym
from minigrid.wrappers import ImgObsWrapper

import benchmarks.suite.toy_envs  # noqa: F401  It registers its ids.

minatar.gym.register_envs()


@dataclass(frozen=True)
class SuiteTask:
    """:param n_envs: RainbowDQN's. SB3's agents take the number that their settings are meant for.
    :param games: for the score
    :param stated: the arguments that RainbowDQN cannot work out from the env
    """

    env_id: str
    steps: int
    n_envs: int = 1
    policy: str = "MlpPolicy"
    seeds: int = 3
    games: int = 100
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    stated: dict[str, Any] = field(default_factory=dict)

    @property
    def is_minigrid(self) -> bool:
        return self.env_id.startswith("MiniGrid")

    @property
    def is_minatar(self) -> bool:
        return self.env_id.startswith("MinAtar")

    def make(self) -> gym.Env:
        env = gym.make(self.env_id, **self.env_kwargs)
        return ImgObsWrapper(env) if self.is_minigrid else env


def _minatar(game: str, **stated: Any) -> SuiteTask:
    return SuiteTask(f"MinAtar/{game}-v0", 500_000, n_envs=16, policy="CnnPolicy", seeds=1, games=30, stated=stated)


def _minigrid(name: str, steps: int) -> SuiteTask:
    return SuiteTask(f"MiniGrid-{name}-v0", steps, n_envs=8, policy="CnnPolicy", games=30)


_LIMIT = {"max_episode_steps": 200}
TUNED_ON = {
    "CliffChain": SuiteTask("CliffChain-v0", 4_000, games=2),
    "CliffWalking": SuiteTask("CliffWalking-v1", 20_000, games=2, env_kwargs=_LIMIT),
    "DoorKey": _minigrid("DoorKey-5x5", 40_000),
    "Catch": SuiteTask("Catch-v0", 20_000, n_envs=8, policy="CnnPolicy"),
    "Taxi": SuiteTask("Taxi-v4", 50_000, n_envs=8, stated={"use_masking": True}),
    "CartPole": SuiteTask("CartPole-v1", 60_000),
    "LunarLander": SuiteTask("LunarLander-v3", 100_000),
    "MountainCar": SuiteTask("MountainCar-v0", 120_000),
    "Asterix": _minatar("Asterix"),
    "Breakout": _minatar("Breakout"),
    "Freeway": _minatar("Freeway"),
    # Its shape, 10x10x10, does not tell where the channels are.
    "Seaquest": _minatar("Seaquest", policy_kwargs={"features_extractor_kwargs": {"channels": "last"}}),
    "SpaceInvaders": _minatar("SpaceInvaders"),
}
# These play no part in the choice of any default. Run them only once the defaults are settled.
SET_ASIDE = {
    "Acrobot": SuiteTask("Acrobot-v1", 30_000),
    "Blackjack": SuiteTask("Blackjack-v1", 20_000, n_envs=8, games=10_000),
    "FrozenLake": SuiteTask("FrozenLake-v1", 30_000, n_envs=8, games=500),
    "SlipperyCliff": SuiteTask("CliffWalkingSlippery-v1", 30_000, n_envs=8, env_kwargs=_LIMIT),
    "EmptyRandom": _minigrid("Empty-Random-6x6", 20_000),
    "LavaGap": _minigrid("LavaGapS5", 20_000),
    "DynamicObstacles": _minigrid("Dynamic-Obstacles-5x5", 20_000),
}
TASKS = TUNED_ON | SET_ASIDE
