"""Bare Snake, with both modes in one batch. Only the games still in play are encoded and shown to the model."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from tqdm.auto import tqdm

from sb3_rainbow.envs import GymnasiumVecEnv, Task, snakes
from sb3_rainbow.evaluation.eval_env import MAX_SNAKE_BATCH
from sb3_rainbow.evaluation.game_batch import GameBatch, joined, uses_masks
from sb3_rainbow.evaluation.scores import Games
from snake_gym.batch import batch_of


def bare_snake_of(env: VecEnv) -> Task | None:
    """Its task, if it is Snake's native vector env with no wrapper, and nobody is watching it."""
    if type(env) is not GymnasiumVecEnv or env.render_mode is not None:
        return None
    arguments = snakes.arguments_of(env.env)
    return None if arguments is None else Task(*arguments)


def play_snake(model: Any, task: Task, seeds: range, max_steps: int, bar: tqdm) -> tuple[Games, Games]:
    """The games with noise off, and those with it on."""
    noise_off = []
    noise_on = []
    for first in range(0, len(seeds), MAX_SNAKE_BATCH):
        own_seeds = seeds[first : first + MAX_SNAKE_BATCH]
        played = _play_batch(model, task, own_seeds, max_steps, bar)
        noise_off.append(played.games(True, slice(len(own_seeds))))
        noise_on.append(played.games(True, slice(len(own_seeds), None)))
    return joined(noise_off), joined(noise_on)


def _play_batch(model: Any, task: Task, seeds: range, max_steps: int, bar: tqdm) -> GameBatch:
    """The first half of the games have noise off. The second half have the same seeds, and noise on."""
    count = 2 * len(seeds)
    env = gym.make_vec(str(task.id), count, **task.kwargs)
    outcomes = np.array(env.metadata["outcomes"], object)
    batch = batch_of(env)
    batch.reset([*seeds, *seeds], {})
    is_masked = uses_masks(model, env_has_masks=True)
    actions = np.zeros(count, np.int64)
    played = GameBatch(count, max_steps, bar)
    while len(playing := played.playing):
        boards = batch.observe(None if len(playing) == count else playing)
        options = {"action_masks": batch.action_masks()[playing]} if is_masked else {}
        actions[playing] = _predict(model, boards, playing < len(seeds), options)
        _, terminated, truncated, scores, outcome_codes = batch.step(actions)
        played.count_step()
        ended = playing[(terminated | truncated)[playing]]
        if len(ended):
            played.scores[ended] = scores[ended]
            by_time_limit = outcome_codes[ended] == 0
            played.finish(ended, np.where(by_time_limit, "truncated", outcomes[outcome_codes[ended]]))
            actions[ended] = 0  # Their next games do not count. Repeating one turn circles, and spares restarts.
        if played.cut_off_is_due:
            played.scores[played.playing] = scores[played.playing]
            played.cut_off(spare_scorers=True)
    return played


def _predict(model: Any, boards: np.ndarray, deterministic: np.ndarray, options: dict[str, np.ndarray]) -> np.ndarray:
    """:param deterministic: a flag for each row, with the true ones first"""
    split = int(deterministic.sum())
    if split in (0, len(boards)):
        return model.predict(boards, deterministic=split > 0, **options)[0]
    if getattr(model, "predicts_mixed_modes", False):
        return model.predict(boards, deterministic=deterministic, **options)[0]
    halves = []
    for rows, flag in ((slice(split), True), (slice(split, None), False)):
        own_options = {name: value[rows] for name, value in options.items()}
        halves.append(model.predict(boards[rows], deterministic=flag, **own_options)[0])
    return np.concatenate(halves)
