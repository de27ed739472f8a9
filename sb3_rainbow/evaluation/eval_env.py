"""Finding the env that a player is to be scored on, and refusing one on which the score would mean nothing."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_rainbow.envs import Task, innermost, normalising, task_of
from sb3_rainbow.envs.making import as_vec_env, is_snake
from sb3_rainbow.envs.requirements import require_readable_observations
from sb3_rainbow.evaluation.true_rewards import with_true_rewards

MAX_SNAKE_BATCH = 1024
_MAX_PYTHON_BATCH = 32
_MAX_COPIED_BYTES = 2**30


def is_solver(player: Any) -> bool:
    return hasattr(player, "act")


def task_of_player(player: Any) -> Task:
    task = getattr(player, "task", None)
    if isinstance(task, Task):
        return task
    env = getattr(player, "env", None)
    return task_of(env) if isinstance(env, VecEnv) else Task(None, problem="it does not know the env's id")


@contextmanager
def open_eval_env(player: Any, env: Any, n_games: int) -> Iterator[VecEnv]:
    """An env with the game's own rewards and the model's frozen statistics. One that is made here is also closed.

    :param env: an env of any kind, an id, a :class:`~sb3_rainbow.envs.Task`, or None for the player's own task
    """
    task = task_of_player(player)
    statistics = task.statistics
    training_env = getattr(player, "env", None)
    with ExitStack() as cleanup:
        if is_solver(player):
            env = _env_of_solver(training_env, env)
        elif env is None or isinstance(env, str | Task):
            chosen = env if isinstance(env, Task) else task.changed(env)
            env = chosen.make(_batch_size(chosen, n_games))
            cleanup.callback(env.close)
            if chosen is task and task.is_copied:
                statistics = {}  # Each copy has those of its own training env.
        elif training_env is not None and innermost(training_env) is innermost(env):
            if getattr(player, "is_learning", False):
                raise ValueError("That is the training env, whose games this would reset: pass another env, or none.")
            player.set_env(training_env)  # So that it does not carry on with games that are gone.

        games = as_vec_env(env)
        if hasattr(player, "observation_space"):
            games = task.complete(games, player.observation_space)
        _require_matching_spaces(player, games)
        _require_the_normaliser(task, games)
        yield with_true_rewards(games, statistics)


def _env_of_solver(own: Any, given: Any) -> Any:
    env = own if given is None else given
    is_live = env is not None and not isinstance(env, str | Task)
    if not is_live or (own is not None and innermost(own) is not innermost(env)):
        raise ValueError("A solver plays only the env that it was made on: pass that one as env=.")
    return env


def _batch_size(task: Task, n_games: int) -> int:
    """How many games to play at once."""
    most = _MAX_PYTHON_BATCH
    if task.copies:
        # A multiple of their number, so that each training env gets an equal share of the games.
        copied_bytes = sum(len(getattr(copy, "content", b"")) for copy in task.copies)
        repeats = min(most // len(task.copies), _MAX_COPIED_BYTES // max(copied_bytes, 1))
        return min(n_games, len(task.copies) * max(repeats, 1))
    is_bare_id = not (task.refusal or task.is_copied or task.wrappers or task.is_vector_only)
    if is_bare_id and is_snake(task.spec or str(task.id), **task.kwargs):
        most = MAX_SNAKE_BATCH
    return math.ceil(n_games / math.ceil(n_games / most))


def _require_matching_spaces(player: Any, env: VecEnv) -> None:
    actions = getattr(player, "action_space", None)
    if actions is not None and actions != env.action_space:
        raise ValueError(f"The model's actions are {actions}, but the env's are {env.action_space}: pass its own env.")
    observations = getattr(player, "observation_space", None)
    policy = getattr(player, "policy", None)
    accepts = getattr(policy, "accepts", lambda space: space == observations)
    if observations is not None and not accepts(env.observation_space):
        raise ValueError(
            f"The model's observations are {observations}, but the env's are {env.observation_space}: "
            "pass an env with the arguments and wrappers that it trained under."
        )
    require_readable_observations(policy, env)


def _require_the_normaliser(task: Task, env: VecEnv) -> None:
    """The spaces need not show that one is missing."""

    def count(statistics: normalising.Statistics) -> int:
        return sum("obs_rms" in name for name in statistics)

    if count(normalising.statistics_of(env)) < count(task.statistics):
        raise ValueError("The model was trained on normalised observations: pass env= with the same normaliser.")
