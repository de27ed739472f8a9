"""Finding the env that a player is to be scored on, and refusing one on which the score would mean nothing."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_rainbow.envs import Task, innermost, names_its_outcomes, normalising, task_of
from sb3_rainbow.envs.making import as_vec_env

_MAX_COMPILED_BATCH, _MAX_PYTHON_BATCH = 1024, 32


def is_solver(player: Any) -> bool:
    return hasattr(player, "act")


def task_of_player(player: Any) -> Task:
    if isinstance(task := getattr(player, "task", None), Task):
        return task
    env = getattr(player, "env", None)
    return task_of(env) if isinstance(env, VecEnv) else Task(None, problem="it does not know the env's id")


def require_matching_spaces(player: Any, env: VecEnv) -> None:
    actions, observations = (getattr(player, name, None) for name in ("action_space", "observation_space"))
    if actions is not None and actions != env.action_space:
        raise ValueError(f"The model's actions are {actions}, but the env's are {env.action_space}: pass its own env.")
    accepts = getattr(getattr(player, "policy", None), "accepts", lambda space: space == observations)
    if observations is not None and not accepts(env.observation_space):
        raise ValueError(
            f"The model's observations are {observations}, but the env's are {env.observation_space}: "
            "pass an env with the arguments and wrappers that it trained under."
        )


def can_be_forked(player: Any, env: VecEnv) -> bool:
    """Whether both are known to hold nothing but memory: RainbowDQN on a CPU, and a bare compiled env."""
    games = vars(env).get("env")
    is_bare = games is not None and games is innermost(env) and names_its_outcomes(games) and not games.render_mode
    return is_bare and hasattr(player, "sharing_cores") and player.device.type == "cpu"


@contextmanager
def arena(player: Any, env: Any, n_games: int) -> Iterator[VecEnv]:
    """:param env: an env of any kind, an id, a :class:`~sb3_rainbow.envs.Task`, or None for the player's own task"""
    task, own = task_of_player(player), getattr(player, "env", None)
    with ExitStack() as cleanup:
        if is_solver(player):
            env = own if env is None else env
            if env is None or isinstance(env, str | Task) or (own is not None and innermost(own) is not innermost(env)):
                raise ValueError("A solver plays only the env that it was made on: pass that one as env=.")
        elif env is None or isinstance(env, str | Task):
            chosen = env if isinstance(env, Task) else task.changed(env)
            rounds = -(-n_games // (_MAX_COMPILED_BATCH if chosen.is_compiled() else _MAX_PYTHON_BATCH))
            env = chosen.make(-(-n_games // rounds))
            cleanup.callback(env.close)
        elif own is not None and innermost(own) is innermost(env):
            if getattr(player, "is_learning", False):
                raise ValueError("That is the training env, whose games this would reset: pass another env, or none.")
            player.set_env(own)  # So that it does not carry on with games that are gone.

        games = as_vec_env(env)
        if hasattr(player, "observation_space"):
            games = task.complete(games, player.observation_space)
        require_matching_spaces(player, games)
        cleanup.enter_context(normalising.frozen(games, task.statistics))
        yield games
