"""Named recipes for ``snake-rainbow train``. docs/results.md gives what each one reaches."""

from typing import Any

import gymnasium as gym

from sb3_rainbow.experiments.settings import RunSettings
from snake_gym.constants import MAX_SIDE

_EVEN_SIDES = range(0, MAX_SIDE + 1, 2)
# Training rewards that teach the snake to keep to lanes. Evaluation always uses the default rules.
_LANES: dict[str, Any] = {
    "lane_penalty": 1.0,
    "crash_penalty": 2.0,
    "phase_in_steps": 1_000_000,
    "v_min": -4,  # The worst single move. A fitted support would spend its atoms on early runs of strays.
    "policy_kwargs": {"features_extractor_kwargs": {"radius": 3, "link_radius": 3}},
    "n_envs": 256,  # Few enough that games reach their end within the run.
    "buffer_size": 1_000_000,
}
PRESETS: dict[str, dict[str, Any]] = {
    "quick": _LANES | {"steps": 5_000_000, "prioritized": False},
    "plain": {"n_envs": 2048, "steps": 8_000_000},
    "best-10x10": _LANES | {"env": "Snake-10x10-v0", "steps": 6_000_000},
    "best-20x20": _LANES | {"steps": 20_000_000, "buffer_size": 2_000_000, "prioritized": False},
}


def is_snake(env_id: str) -> bool:
    spec = gym.registry.get(str(env_id).rpartition(":")[2])
    return spec is not None and str(spec.entry_point).startswith("snake_gym.")


def _default_preset(asked: RunSettings) -> dict[str, Any]:
    if not is_snake(asked.env):
        return {}
    # The lanes need even sides, and their recipe suits only the default observation, rewards and policy.
    even_sides_alone = all(key in ("height", "width") and side in _EVEN_SIDES for key, side in asked.env_kwargs.items())
    return PRESETS["quick" if even_sides_alone and asked.policy in (None, "SnakePolicy") else "plain"]


def settings_for(preset: str | None, changes: dict[str, Any]) -> RunSettings:
    """A preset's settings, with ``changes``. Snake has a default preset; other envs start from one env."""
    recipe = PRESETS[preset] if preset else _default_preset(RunSettings().updated(changes))
    return RunSettings().updated(recipe).updated(changes)
