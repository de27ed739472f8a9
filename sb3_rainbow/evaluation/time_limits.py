"""When an evaluation cuts a game off, so that an agent that loops cannot hang it."""

import sys
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_rainbow.envs import innermost, snakes
from sb3_rainbow.envs.layers import single_env_wrappers

DEFAULT_MAX_STEPS = 108_000  # Atari's standard limit, even with no frames skipped.
_NEVER = sys.maxsize
_LIMIT_NAMES = ("max_episode_steps", "max_num_frames_per_episode", "max_steps")


def default_max_steps(env: VecEnv) -> int:
    """A game runs to the env's own time limit. Only where the env declares none is it cut off."""
    chains = single_env_wrappers(env)
    if chains and all("TimeLimit" in names for names in chains):
        return _NEVER
    return max([DEFAULT_MAX_STEPS, *_declared_limits(innermost(env))])


def _declared_limits(base: Any) -> list[int]:
    if snakes.is_native(base):
        return [base.batch.rules.max_episode_steps]
    arguments = getattr(getattr(base, "spec", None), "kwargs", {})
    values = [*(arguments.get(name) for name in _LIMIT_NAMES), *(getattr(base, name, None) for name in _LIMIT_NAMES)]
    return [value for value in values if isinstance(value, int)]
