"""Seeded evaluation in which every game counts exactly once, however long it runs."""

import copy
import os
from contextlib import nullcontext
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from tqdm.auto import tqdm

from sb3_rainbow.common import checks, generators
from sb3_rainbow.envs import Task
from sb3_rainbow.envs.masks import MaskReader
from sb3_rainbow.evaluation.arena import arena, can_be_forked, is_solver
from sb3_rainbow.evaluation.scores import Evaluation, Games

DEFAULT_MAX_STEPS = 20_000
_MIN_GAMES_TO_FORK = 32


def evaluate(
    model: Any,
    env: str | Task | gym.Env | VectorEnv | VecEnv | None = None,
    n_games: int = 256,
    seed: int = 0,
    max_steps: int = DEFAULT_MAX_STEPS,
    progress_bar: bool = False,
) -> Evaluation:
    """Play the games of seeds ``seed`` to ``seed + n_games - 1``, once with noise off and once with it on.

    It seeds the global random generators and then restores them, so evaluating does not alter a training run.

    :param model: anything with SB3's ``predict``, or a solver: anything with ``act()``, made on ``env``
    :param env: an id or an env of any kind. By default, a new env like the one that the model trains on.
    :param max_steps: cuts off a game that lasts this long. In a scored game, only if it scored nothing meanwhile.
    """
    n_games, seed = checks.whole_number("n_games", n_games, 1), checks.whole_number("seed", seed, 0)
    max_steps = checks.whole_number("max_steps", max_steps, 1)
    with (
        generators.restored(seed),
        arena(model, env, n_games) as games,
        getattr(model, "sharing_cores", nullcontext)(),
        tqdm(total=n_games * (1 if is_solver(model) else 2), unit="game", disable=not progress_bar, leave=False) as bar,
    ):
        off, on = (partial(_Referee(model, games, max_steps, mode, bar).play, n_games, seed) for mode in (True, False))
        if is_solver(model):
            return Evaluation(seed, *[off()] * 2)
        if n_games >= _MIN_GAMES_TO_FORK and can_be_forked(model, games):
            return Evaluation(seed, *(off(), on()))
        return Evaluation(seed, off(), on())


class _Referee:
    def __init__(self, model: Any, env: VecEnv, max_steps: int, deterministic: bool, bar: tqdm) -> None:
        self._model, self._env, self._max_steps, self._deterministic, self._bar = (
            model,
            env,
            max_steps,
            deterministic,
            bar,
        )
        self._process = os.getpid()  # A child leaves the bar alone.
        self.outcomes: list[str] | None = env.get_attr("metadata", 0)[0].get("outcomes")
        self._mask_reader = MaskReader(env) if getattr(model, "use_masking", False) else None

    def play(self, n_games: int, seed: int) -> Games:
        generators.seed_all(seed)
        size = self._env.num_envs
        rounds = [self._play_round(seed + first, min(size, n_games - first)) for first in range(0, n_games, size)]
        scores, lengths, endings = (np.concatenate(part) for part in zip(*rounds, strict=True))
        return Games(scores, lengths, endings.astype(str), is_scored_game=bool(self.outcomes))

    def _play_round(self, seed: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The scores, lengths and endings of the first episode of each of the first ``count`` envs."""
        env, normaliser = self._env, unwrap_vec_normalize(self._env)
        scores, lengths, endings = np.zeros(count), np.zeros(count, np.int64), np.full(count, "", object)
        last_checked_scores = np.zeros(count)
        env.seed(seed)
        observations, playing, step = env.reset(), np.arange(count), 0
        masks: Any = self._mask_reader and self._mask_reader.current()
        # For the games that do not count. Repeating one turn circles, which spares the cost of restarts.
        space = env.action_space
        idle_action = space.start if isinstance(space, gym.spaces.Discrete) else copy.deepcopy(space).sample()
        idle_actions = np.array([idle_action] * env.num_envs)
        while len(playing):
            actions = idle_actions.copy() if masks is None else idle_actions + masks.argmax(axis=1)
            actions[playing] = self._choose(observations, masks, playing)
            observations, rewards, dones, infos = env.step(actions)
            masks = self._mask_reader and self._mask_reader.current(dones, infos)
            scores[playing] += (rewards if normaliser is None else normaliser.get_original_reward())[playing]
            step += 1
            is_check, finished = step % self._max_steps == 0, []
            for game in (playing if is_check else playing[dones[playing]]).tolist():
                info, is_over = infos[game], dones[game] and not self._goes_on(game, infos[game], step)
                if self.outcomes:
                    scores[game] = info["score"]
                elif is_over and "episode" in info:  # A monitor knows the true return, under wrappers that clip it.
                    scores[game] = np.asarray(info["episode"]["r"]).item()
                if not is_over and (not is_check or (self.outcomes and scores[game] > last_checked_scores[game])):
                    last_checked_scores[game] = scores[game]
                    continue
                lengths[game], endings[game] = step, self._ending(info) if is_over else "cut off"
                finished.append(game)
            if finished:
                playing = np.setdiff1d(playing, finished)
            if (finished or step % 100 == 0) and os.getpid() == self._process:
                self._bar.set_postfix_str(f"step {step:,}", refresh=False)
                self._bar.update(len(finished))
        return scores, lengths, endings

    def _choose(self, observations: Any, masks: Any, playing: np.ndarray) -> np.ndarray:
        if is_solver(self._model):
            return np.atleast_1d(self._model.act())[playing]
        if len(playing) < self._env.num_envs:
            is_dict = isinstance(observations, dict)
            observations = (
                {key: part[playing] for key, part in observations.items()} if is_dict else observations[playing]
            )
        options = {} if masks is None else {"action_masks": masks[playing]}
        return self._model.predict(observations, deterministic=self._deterministic, **options)[0]

    def _goes_on(self, game: int, info: dict[str, Any], steps: int) -> bool:
        """Whether a wrapper only split the game here, as at the loss of a life, and a monitor under it still counts."""
        if "episode" in info or not self._env.has_attr("episode_lengths"):
            return False
        is_sb3s = self._env.has_attr("needs_reset")
        counted = self._env.get_attr("rewards" if is_sb3s else "episode_lengths", game)[0]
        return (len(counted) if is_sb3s else counted) >= steps

    def _ending(self, info: dict[str, Any]) -> str:
        if self.outcomes and info["outcome"]:
            return self.outcomes[info["outcome"]]
        return "truncated" if info.get("TimeLimit.truncated") else "terminated"
