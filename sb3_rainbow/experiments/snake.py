"""All that the command line and studies know about Snake. Slow imports wait, as the parser reads the presets."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from snake_gym.constants import MAX_SIDE, Direction

if TYPE_CHECKING:
    from sb3_rainbow.experiments.runs.settings import RunSettings

DEFAULT_ENV = "Snake-20x20-v0"
SOLVER_NAMES = ("random", "greedy", "cycle", "cell_tree")
AGENTS = {"pretrained": "lanes", "self-taught": "self-taught"}  # Their names as a MODEL, and in load_pretrained.
PENALTIES = ("lane_penalty", "crash_penalty", "pocket_penalty")
_LARGEST_BOARD_COLUMN = "rollout/largest_board_cells"
LIVE_LENGTH_COLUMN = "rollout/live_length_mean"
CURVES = {LIVE_LENGTH_COLUMN: "length of live snakes", _LARGEST_BOARD_COLUMN: "cells of the largest board"}

_CURRICULUM = "snake_gym.curricula:TimedCurriculum"
_CURRICULA = {_CURRICULUM, "snake_gym.curricula:SizeCurriculum"}  # Older runs have the second.
_MIX = "snake_gym.curricula:MixedSizes"
_RESTARTS = "snake_gym.restarts:LateRestarts"
_DEATH = "snake_gym.penalties:DeathPenalty"
_CURRICULUM_SHARE = 0.5  # Of a run's steps. The rest include the env's own board.
_LARGEST = (20, 20)  # Among a preset's sizes, it stands for the env's own board.

# docs/presets.md gives each preset as Python, with its reasons. Evaluation always uses the default rules.
_FEW_GAMES: dict[str, Any] = {"n_envs": 256, "buffer_size": 500_000, "peak_learning_rate": 1e-3}
_LONG = {"n_envs": 512, "buffer_size": 1_000_000, "batch_size": 512, "gradient_steps": 1}
_STRIPPED = {"noisy": False, "prioritized": False}
_SELF_TAUGHT = _FEW_GAMES | {
    "training_env_kwargs": {"win_reward": 15, "starvation_kills": True},
    "wrappers": [
        {_CURRICULUM: {"sizes": [6, 8, 10, 12, 14, 16, 20], "threshold": 0.7, "window": 50}},
        {_RESTARTS: {"probability": 0.4}},
        {_DEATH: {"schedule": [[0, 0], [1_000_000, 8]]}},
    ],
    "risk": "neutral",  # The death penalty gives it caution.
    "exploration": {"softmax": {"temperature": 0.03, "spread": 3}},
    "gamma": 0.997,
    # Training mixes sizes, and its longest games have yet to end. So only validations show the env's own board.
    "validations": 5,
    "validation_games": 16,
}
_FOUR_AT_A_TIME = {"train_freq": 4, "gradient_steps": 4}  # Faster than one update after each vector step.
_AS_SHIPPED = _STRIPPED | {
    "head": {"scalar": {"huber_delta": None}},  # A Huber loss would make light of rare deaths.
    "peak_learning_rate": 7e-4,
    "policy_kwargs": {"net_arch": [192, 128]},
}
_LANES = _FEW_GAMES | _STRIPPED
_LANES |= {
    "lane_penalty": 2.0,
    "crash_penalty": 4.0,
    "pocket_penalty": 1.0,
    "phase_in_steps": 1_000_000,
    "wrappers": [
        {_MIX: {"sizes": [6, 10, 14, [6, 20], [18, 10], 20, 20, 20, 20, 20]}},
        {_RESTARTS: {"probability": 0.4, "min_fill": 0.3}},
    ],
    "exploration": {"softmax": {"temperature": 0.03, "spread": 3}},
    "v_min": -8,  # Covers the worst single move. A fitted support would spend its atoms on early runs of strays.
    "gamma": 0.99,
    "n_steps": 8,
    "risk": "neutral",
}
# Slower to start. The hottest games try moves out of lane, whose values would otherwise drift.
_STRICT = {"lane_penalty": 3.0, "pocket_penalty": 1.5, "exploration": {"softmax": {"temperature": 0.03, "spread": 15}}}
PRESETS: dict[str, dict[str, Any]] = {
    "self-taught-quick": _SELF_TAUGHT | _FOUR_AT_A_TIME | {"steps": 13_000_000},
    "self-taught": _SELF_TAUGHT | _LONG | _AS_SHIPPED | {"steps": 120_000_000},
    "plain": {"n_envs": 2048, "steps": 20_000_000},
    "quick": _LANES | {"steps": 5_000_000},
    "best-10x10": _LANES | {"env": "Snake-10x10-v0", "steps": 6_000_000},
    "best-20x20": _LANES | _LONG | _STRICT | {"steps": 50_000_000},
    "published": {
        "n_envs": 2048,
        "steps": 40_000_000,
        "policy": "CnnPolicy",
        "env_kwargs": {"observation": "planes"},
        "batch_size": 512,
        "gradient_steps": 4,
        "n_steps": 8,
        "cut_n_steps": False,
        "exploration": "greedy",
    },
}
_NEEDING_ATOMS = {"head", "distributional", "n_atoms", "v_min", "v_max", "risk"}


def is_snake(env_id: str) -> bool:
    spec = gym.registry.get(str(env_id).rpartition(":")[2])
    return spec is not None and str(spec.entry_point).startswith("snake_gym.")


def preset(name: str | None, asked: RunSettings) -> dict[str, Any]:
    """The named preset, or the default for these settings, less what they take the place of."""
    name = name or _default_preset(asked)
    recipe = PRESETS.get(name, {})
    given = asked.hyperparameters
    replaced = set()
    if _NEEDING_ATOMS & given.keys():
        replaced.add("head")
    if any(key.startswith("exploration") for key in given):
        replaced.add("exploration")
    return {key: value for key, value in recipe.items() if key not in replaced}


def _default_preset(asked: RunSettings) -> str:
    """Other algorithms and other envs have none: their defaults are meant for one env."""
    if not (is_snake(asked.env) and asked.is_rainbow):
        return ""
    # The recipes need even sides, and suit only the default observation, rewards and network.
    even_sides = range(0, MAX_SIDE + 1, 2)
    default_task = all(key in ("height", "width") and side in even_sides for key, side in asked.env_kwargs.items())
    network = asked.hyperparameters.get("policy_kwargs") or {}
    default_network = asked.policy in (None, "SnakePolicy") and "features_extractor_class" not in network
    if not (default_task and default_network) or asked.wrappers:
        return "plain"
    return "quick" if is_shaped(asked) else "self-taught-quick"


def preset_for_agent(name: str, asked: RunSettings) -> str:
    """The default for a run that starts from a shipped agent: the recipe that it learned by, where that fits."""
    default = _default_preset(asked)
    return "quick" if default == "self-taught-quick" and AGENTS[name] == "lanes" else default


def is_of_a_recipe(wrapper: Any) -> bool:
    """Whether an entry of ``wrappers`` is one of those that presets bring."""
    return any(name in wrapper for name in (*_CURRICULA, _MIX, _RESTARTS, _DEATH))


def board_of(settings: RunSettings) -> list[int]:
    """The height and width of the training env."""
    with gym.make(settings.env, **settings.env_kwargs | settings.training_env_kwargs) as env:
        config = env.get_wrapper_attr("batch").config
    return [config.height, config.width]


def on_own_board(wrappers: list[Any], settings: RunSettings, largest: Sequence[int] = _LARGEST) -> list[Any]:
    """A recipe's wrappers, with their sizes cut or stretched from its ``largest`` board to the env's.

    A curriculum also gets its deadline from the run's steps.
    """
    if not is_snake(settings.env):
        raise ValueError(f"That preset is a recipe for Snake, not for {settings.env}: leave it out.")
    board = board_of(settings)

    def fitted(entry: Any) -> Any:
        if not (isinstance(entry, dict) and entry.keys() & {*_CURRICULA, _MIX}):
            return entry
        ((name, arguments),) = entry.items()
        sizes = [
            board if np.equal(size, largest).all() else np.minimum(size, board).tolist() for size in arguments["sizes"]
        ]
        if name in _CURRICULA and board in sizes:
            sizes = sizes[: sizes.index(board) + 1]
        if name == _CURRICULUM:
            arguments = arguments | {"deadline": math.ceil(_CURRICULUM_SHARE * settings.steps)}
        return {name: arguments | {"sizes": sizes}}

    return [fitted(entry) for entry in wrappers]


def is_shaped(settings: RunSettings) -> bool:
    return any(getattr(settings, name) for name in PENALTIES)


def shaped(env: Any, settings: RunSettings) -> Any:
    """``env`` with the run's training rewards."""
    if not is_shaped(settings):
        return env
    from snake_gym.lanes import LaneShaping

    return LaneShaping(
        env, settings.lane_penalty, settings.crash_penalty, settings.phase_in_steps, settings.pocket_penalty
    )


def progress_from_log(wrapper: Any, steps: int, rows: list[dict[str, float]]) -> dict[str, Any] | None:
    """A training wrapper's progress after this many steps, where the steps or the log show it."""
    from snake_gym.curricula import SizeCurriculum
    from snake_gym.lanes import LaneShaping
    from snake_gym.penalties import DeathPenalty

    if type(wrapper) in (DeathPenalty, LaneShaping):
        return {"steps": steps}
    if type(wrapper) is SizeCurriculum:
        most_cells = max((row.get(_LARGEST_BOARD_COLUMN, 0) for row in rows), default=0)
        cells = [height * width for height, width in wrapper.sizes]
        return {"level": cells.index(most_cells) if most_cells in cells else 0, "recent": []}
    return None


def describe_training(settings: RunSettings) -> str:
    notes = [f"lane penalty {settings.lane_penalty:g}"] if settings.lane_penalty else []
    if any(name in str(settings.wrappers) for name in (*_CURRICULA, _MIX)):
        notes.append("some on smaller boards")
    return "".join(f", {note}" for note in notes)


def board_policy(settings: RunSettings, observation_space: Any) -> tuple[str, dict[str, Any]] | None:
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
    from snake_gym.lanes import moved_in_lane
    from snake_gym.vector_env import SnakeVectorEnv

    if not isinstance(env, SnakeVectorEnv):
        return {}
    snakes = env.batch.games.snakes
    in_lane = moved_in_lane(env.batch.games)
    cells = snakes["height"].astype(int) * snakes["width"]
    figures = {LIVE_LENGTH_COLUMN: snakes["length"].mean(), _LARGEST_BOARD_COLUMN: cells.max()}
    figures["rollout/keep_right_share"] = in_lane.mean()
    is_late = 2 * snakes["length"] >= cells
    if is_late.any():
        figures["rollout/late_keep_right_share"] = in_lane[is_late].mean()
    return {name: float(value) for name, value in figures.items()}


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
