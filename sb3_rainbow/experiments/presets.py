"""Named recipes for ``snake-rainbow train``. docs/results.md gives what each one reaches."""

from typing import Any

from sb3_rainbow.experiments.settings import RunSettings

PRESETS: dict[str, dict[str, Any]] = {
    "quick": {"n_envs": 2048, "steps": 16_000_000},
}
DEFAULT_SNAKE_PRESET = "quick"


def is_snake(env_id: str) -> bool:
    import gymnasium as gym

    spec = gym.registry.get(env_id.rpartition(":")[2])
    return spec is not None and str(spec.entry_point).startswith("snake_gym.")


def settings_for(env_id: str | None, preset: str | None = None) -> RunSettings:
    """A preset's settings on ``env_id``. Snake has a default preset; other envs start from one env."""
    settings = RunSettings()
    if preset is None and is_snake(env_id or settings.env):
        preset = DEFAULT_SNAKE_PRESET
    if preset is not None:
        if preset not in PRESETS:
            raise ValueError(f"preset={preset!r} is unknown: use one of {', '.join(PRESETS)}.")
        settings = settings.updated(PRESETS[preset])
    return settings if env_id is None else settings.updated({"env": env_id})
