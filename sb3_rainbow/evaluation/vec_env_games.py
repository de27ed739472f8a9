"""Games on any ``VecEnv``, one mode at a time. Each env plays one game in each batch."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv
from tqdm.auto import tqdm

from sb3_rainbow.common import generators
from sb3_rainbow.envs.layers import end_whole_games, has_attr
from sb3_rainbow.envs.masks import MaskReader
from sb3_rainbow.evaluation.eval_env import is_solver
from sb3_rainbow.evaluation.game_batch import GameBatch, joined, uses_masks
from sb3_rainbow.evaluation.monitors import MonitorReader
from sb3_rainbow.evaluation.scores import Games


class VecEnvGames:
    """:param env: as :func:`~sb3_rainbow.evaluation.eval_env.open_eval_env` gives it"""

    def __init__(self, model: Any, env: VecEnv, max_steps: int, bar: tqdm) -> None:
        self._model = model
        self._env = env
        self._max_steps = max_steps
        self._bar = bar
        metadata = env.get_attr("metadata", 0)[0] if has_attr(env, "metadata") else {}
        self.outcomes: list[str] | None = (metadata or {}).get("outcomes")
        self._mask_reader = MaskReader(env) if uses_masks(model, has_attr(env, "action_masks")) else None
        # For the games that do not count.
        space = env.action_space
        idle_action = space.start if isinstance(space, spaces.Discrete) else copy.deepcopy(space).sample()
        self._idle_actions = np.array([idle_action] * env.num_envs)

    def play(self, seeds: range, deterministic: bool) -> Games:
        generators.seed_all(seeds[0])
        parts = []
        for first in range(0, len(seeds), self._env.num_envs):
            played = self.start(seeds[first : first + self._env.num_envs])
            while len(played.playing):
                self.step(played, self.choose(played, deterministic))
            parts.append(played.games(is_scored_game=bool(self.outcomes)))
        return joined(parts)

    def start(self, seeds: range) -> GameBatch:
        """Reset the env, so that its first games have these seeds."""
        end_whole_games(self._env)
        try:
            self._env.seed(seeds[0])
        except AttributeError as error:
            raise ValueError(f"This env takes no seeds ({error}): pass env= one that does.") from error
        self.observations: Any = self._env.reset()
        self.masks = None if self._mask_reader is None else self._mask_reader.current(self.observations)
        self._monitors = MonitorReader(self._env)
        return GameBatch(len(seeds), self._max_steps, self._bar)

    def choose(self, played: GameBatch, deterministic: bool) -> np.ndarray:
        """An action for every env."""
        playing = played.playing
        actions = self._idle_actions.copy()
        options = {}
        if self.masks is not None:
            options["action_masks"] = self.masks[playing]
            actions += self.masks.argmax(axis=1)
        if is_solver(self._model):
            actions[playing] = np.atleast_1d(self._model.act())[playing]
        else:
            actions[playing] = self._model.predict(self._rows(playing), deterministic=deterministic, **options)[0]
        return actions

    def _rows(self, playing: np.ndarray) -> Any:
        if len(playing) == self._env.num_envs:
            return self.observations
        if isinstance(self.observations, dict):
            return {key: part[playing] for key, part in self.observations.items()}
        return self.observations[playing]

    def step(self, played: GameBatch, actions: np.ndarray) -> Sequence[dict[str, Any]]:
        """Play the actions, and record the games that end. Returns the infos."""
        self.observations, rewards, dones, infos = self._env.step(actions)
        if self._mask_reader is not None:
            self.masks = self._mask_reader.current(self.observations, dones, infos)
        playing = played.playing
        played.scores[playing] += rewards[playing]
        played.count_step()
        ended = [game for game in playing[dones[playing]].tolist() if self._settle(played, game, infos[game])]
        if ended:
            played.finish(ended, [self._ending(infos[game]) for game in ended])
        if played.cut_off_is_due:
            for game in played.playing.tolist():
                played.scores[game] = self.running_score(played, game, infos[game])
            played.cut_off(spare_scorers=bool(self.outcomes))
        return infos

    def _settle(self, played: GameBatch, game: int, info: dict[str, Any]) -> bool:
        """At the end of an episode: whether the whole game is over. If it is, this sets its score."""
        if self.outcomes:
            played.scores[game] = info["score"]
        elif "episode" in info:  # A monitor knows the return under the wrappers outside it.
            played.scores[game] = np.asarray(info["episode"]["r"]).item()
        elif (final_return := self._monitors.final_return(game)) is not None:
            played.scores[game] = final_return
        elif not info.get("TimeLimit.truncated"):
            return not self._monitors.is_still_counting(game, played.steps)
        return True

    def running_score(self, played: GameBatch, game: int, info: dict[str, Any]) -> float:
        if self.outcomes:
            return info["score"]
        running_return = self._monitors.running_return(game)
        return played.scores[game] if running_return is None else running_return

    def _ending(self, info: dict[str, Any]) -> str:
        if self.outcomes and info["outcome"]:
            return self.outcomes[info["outcome"]]
        return "truncated" if info.get("TimeLimit.truncated") else "terminated"
