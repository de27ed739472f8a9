"""Rainbow DQN for Stable-Baselines3."""

import importlib
from typing import Any

_HOMES = {
    "CompactReplayBuffer": "buffers",
    "EvaluationCallback": "callbacks",
    "evaluate": "evaluation",
    **dict.fromkeys(("CnnPolicy", "MlpPolicy", "MultiInputPolicy"), "policies"),
    "load_pretrained": "pretrained",
    "PrioritizedReplayBuffer": "prioritized",
    "RainbowDQN": "rainbow",
    "PeriodicResetCallback": "resets",
    "HoldThenDecay": "schedules",
    **dict.fromkeys(("SnakeExtractor", "SnakePolicy"), "snake_policy"),
    "GymnasiumVecEnv": "vec_env",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
