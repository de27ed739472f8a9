"""Named recipes for ``snake-rainbow train``. docs/results.md gives what each one reaches."""

from typing import Any

import gymnasium as gym

from sb3_rainbow.experiments.settings import RunSettings

# Training rewards that teach the snake to keep to lanes. Evaluation always uses the default rules.
_LANES: dict[str, Any] = {
    "lane_penalty": 1.0,
    "crash_penalty": 2.0,
    "v_min": -4,  # Random play strays so often that a fitted support would waste its atoms below this.
    "policy_kwargs": {"features_extractor_kwargs": {"radius": 3, "link_radius": 3}},
    "n_envs": 256,
    "buffer_size": 1_000_000,
}
PRESETS: dict[str, dict[str, Any]] = {
    "quick": _LANES | {"steps": 8_000_000},
    "plain": {"n_envs": 2048, "steps": 8_000_000},
}


def is_snake(env_id: str) -> bool:
    spec = gym.registry.get(str(env_id).rpartition(":")[2])
    return spec is not None and str(spec.entry_point).startswith("snake_gym.")


def _default_preset(env_id: str, env_kwargs: dict[str, Any]) -> str | None:
    """The lanes need even sides, were tuned on the default observation and rewards, and would replace others."""
    if not is_snake(env_id):
        return None
    sides_alone = env_kwargs.keys() <= {"height", "width"}
    return "quick" if sides_alone and all(side in range(0, 999, 2) for side in env_kwargs.values()) else "plain"


def settings_for(env_id: str | None, preset: str | None, env_kwargs: dict[str, Any]) -> RunSettings:
    """A preset's settings on ``env_id``. Snake has a default preset; other envs start from one env."""
    preset = preset or _default_preset(env_id or RunSettings.env, env_kwargs)
    settings = RunSettings().updated(PRESETS[preset] if preset else {})
    return settings.updated({"env": env_id or settings.env, "env_kwargs": env_kwargs})
