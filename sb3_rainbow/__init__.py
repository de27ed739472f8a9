"""Rainbow DQN for Stable-Baselines3. Each name loads on first use, so that the command's help needs no torch."""

import importlib
from typing import TYPE_CHECKING, Any

import snake_gym  # noqa: F401  Registers the ids.

if TYPE_CHECKING:
    from sb3_rainbow.buffers import CompactReplayBuffer, PrioritizedReplayBuffer
    from sb3_rainbow.envs import GymnasiumVecEnv, Task
    from sb3_rainbow.evaluation import EvaluationCallback, evaluate
    from sb3_rainbow.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
    from sb3_rainbow.pretrained import load_pretrained
    from sb3_rainbow.rainbow import RainbowDQN
    from sb3_rainbow.resets import PeriodicResetCallback
    from sb3_rainbow.schedules import HoldThenDecay
    from sb3_rainbow.snake import SnakeExtractor, SnakePolicy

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
    "Task",
    "evaluate",
    "load_pretrained",
]
_HOMES = ("buffers", "envs", "evaluation", "policies", "schedules", "resets", "snake", "rainbow", "pretrained")


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if name in vars(module := importlib.import_module(f"{__name__}.{home}")):
            return vars(module)[name]
    if name in _HOMES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
