"""Seeded evaluation in which every game counts exactly once, however long it runs."""

from contextlib import nullcontext
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv
from stable_baselines3.common.vec_env import VecEnv
from tqdm.auto import tqdm

from sb3_rainbow.common import checks, generators
from sb3_rainbow.envs import Task
from sb3_rainbow.evaluation.eval_env import is_solver, open_eval_env
from sb3_rainbow.evaluation.scores import Evaluation
from sb3_rainbow.evaluation.snake_games import bare_snake_of, play_snake
from sb3_rainbow.evaluation.time_limits import default_max_steps
from sb3_rainbow.evaluation.vec_env_games import VecEnvGames


def evaluate(
    model: Any,
    env: str | Task | gym.Env | VectorEnv | VecEnv | None = None,
    n_games: int = 256,
    seed: int = 0,
    max_steps: int | None = None,
    progress_bar: bool = False,
) -> Evaluation:
    """Play the games of seeds ``seed`` to ``seed + n_games - 1``, once with noise off and once with it on.

    It seeds the global random generators and then restores them, so evaluating does not alter a training run.

    :param model: anything with SB3's ``predict``, or a solver: anything with ``act()``, made on ``env``
    :param env: an id or an env of any kind. By default, ``model.task``: a copy of the env that the model trains on.
    :param max_steps: cuts off a game that lasts this long; in Snake, only if it ate nothing meanwhile. By default, a
        game runs to the env's own time limit, or for 108,000 steps if the env declares none.
    """
    n_games = checks.whole_number("n_games", n_games, 1)
    seed = checks.whole_number("seed", seed, 0)
    if max_steps is not None:
        max_steps = checks.whole_number("max_steps", max_steps, 1)
    modes = 1 if is_solver(model) else 2
    with (
        generators.restored(seed),
        open_eval_env(model, env, n_games) as eval_env,
        getattr(model, "sharing_cores", nullcontext)(),
        tqdm(total=n_games * modes, unit="game", disable=not progress_bar, leave=False) as bar,
    ):
        max_steps = max_steps or default_max_steps(eval_env)
        seeds = range(seed, seed + n_games)
        if not is_solver(model) and (snake := bare_snake_of(eval_env)):
            return Evaluation(seed, *play_snake(model, snake, seeds, max_steps, bar))
        games = VecEnvGames(model, eval_env, max_steps, bar)
        noise_off = games.play(seeds, deterministic=True)
        noise_on = noise_off if is_solver(model) else games.play(seeds, deterministic=False)
        return Evaluation(seed, noise_off, noise_on)
