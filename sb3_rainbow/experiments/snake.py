"""All that the command line and studies know about Snake. Slow imports wait, as the parser reads the presets."""

from typing import TYPE_CHECKING, Any

import gymnasium as gym

from snake_gym.constants import MAX_SIDE, Direction

if TYPE_CHECKING:
    from sb3_rainbow.experiments.settings import RunSettings

DEFAULT_ENV = "Snake-20x20-v0"
SOLVER_NAMES = ("random", "greedy", "cycle", "cell_tree")
LIVE_LENGTH_COLUMN = "rollout/live_length_mean"
CURVES = {LIVE_LENGTH_COLUMN: "length of live snakes"}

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
# docs/results.md gives what each one reaches.
PRESETS: dict[str, dict[str, Any]] = {
    "quick": _LANES | {"steps": 5_000_000, "prioritized": False},
    "plain": {"n_envs": 2048, "steps": 8_000_000},
    "best-10x10": _LANES | {"env": "Snake-10x10-v0", "steps": 6_000_000},
    "best-20x20": _LANES | {"steps": 20_000_000, "buffer_size": 2_000_000, "prioritized": False},
}


def is_snake(env_id: str) -> bool:
    spec = gym.registry.get(str(env_id).rpartition(":")[2])
    return spec is not None and str(spec.entry_point).startswith("snake_gym.")


def default_preset(asked: "RunSettings") -> dict[str, Any]:
    """Other algorithms and other envs have none: their defaults are meant for one env."""
    if not (is_snake(asked.env) and asked.is_rainbow):
        return {}
    # The lanes need even sides, and their recipe suits only the default observation, rewards and network.
    even_sides = range(0, MAX_SIDE + 1, 2)
    default_task = all(key in ("height", "width") and side in even_sides for key, side in asked.env_kwargs.items())
    own_extractor = "features_extractor_class" in asked.hyperparameters.get("policy_kwargs", {})
    default_network = asked.policy in (None, "SnakePolicy") and not own_extractor
    preset = PRESETS["quick" if default_task and default_network and not asked.wrappers else "plain"]
    has_built_head = isinstance(asked.hyperparameters.get("head"), dict)  # Its range is among its own arguments.
    return {key: value for key, value in preset.items() if not (has_built_head and key == "v_min")}


def shaped(env: Any, settings: "RunSettings", steps_done: int) -> Any:
    """``env`` with the run's training rewards."""
    if not (settings.lane_penalty or settings.crash_penalty):
        return env
    from snake_gym.lanes import LaneShaping

    return LaneShaping(env, settings.lane_penalty, settings.crash_penalty, max(0, settings.phase_in_steps - steps_done))


def describe_shaping(settings: "RunSettings") -> str:
    return f", lane penalty {settings.lane_penalty:g}" if settings.lane_penalty else ""


def board_policy(settings: "RunSettings", observation_space: Any) -> tuple[str, dict[str, Any]] | None:
    """The policy, and its arguments, that reads these observations if they are Snake's own boards."""
    if not is_snake(settings.env):
        return None
    from sb3_rainbow import SnakeExtractor

    with gym.make(settings.env, **settings.env_kwargs) as bare:
        if bare.observation_space != observation_space:
            return None
        if bare.get_wrapper_attr("batch").config.observation not in ("board", "planes"):
            return "MlpPolicy", {}
    return ("SnakePolicy", {}) if settings.is_rainbow else ("MlpPolicy", {"features_extractor_class": SnakeExtractor})


def live_figures(env: Any) -> dict[str, float]:
    """Columns for the log. The best games are the ones still running, so finished ones lag the agent."""
    from snake_gym.vector_env import SnakeVectorEnv

    if not isinstance(env, SnakeVectorEnv):
        return {}
    return {LIVE_LENGTH_COLUMN: float(env.batch.games.snakes["length"].mean())}


def action_names(env: Any) -> list[str]:
    if not is_snake(getattr(env.spec, "id", "")):
        return []
    return ["left", "straight", "right"] if env.action_space.n == 3 else [each.name for each in Direction]


def solver(name: str, env: Any, seed: int) -> Any:
    from snake_gym.solvers import SOLVERS

    return SOLVERS[name](env, seed)


def open_window() -> Any:
    """The env's pygame window, which shows any env's frames."""
    from snake_gym.viewer import Window

    return Window()
