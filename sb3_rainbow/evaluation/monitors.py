"""Asking an env's monitor about a game that it has not reported in an info."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

from sb3_rainbow.envs.layers import has_attr, sb3_layers


class MonitorReader:
    """It reads SB3's Monitor and VecMonitor, and Gymnasium's RecordEpisodeStatistics. Make one after each reset."""

    def __init__(self, env: VecEnv) -> None:
        self._env = env
        self._is_sb3s = has_attr(env, "get_episode_rewards")
        self._is_gymnasiums = has_attr(env, "return_queue")
        # Only a single env's monitor can lie under a wrapper that splits games.
        self._is_single = self._is_sb3s or (self._is_gymnasiums and not has_attr(env, "prev_dones"))
        self._episodes_before = self._episode_counts() if self._is_single else []

    def _read(self, name: str) -> list[Any]:
        return self._env.env_method("get_wrapper_attr", name)  # get_attr could stop at a vector wrapper's attribute.

    def _episode_counts(self) -> list[int]:
        return list(map(len, self._read("episode_returns"))) if self._is_sb3s else self._read("episode_count")

    def final_return(self, game: int) -> float | None:
        """That of a game that has ended with no report, as in the steps that Atari's wrappers take within a reset."""
        if not self._is_single or self._episode_counts()[game] == self._episodes_before[game]:
            return None
        return float(self._read("episode_returns" if self._is_sb3s else "return_queue")[game][-1])

    def is_still_counting(self, game: int, steps: int) -> bool:
        """Whether a game of so many steps goes on, although a wrapper ended its episode, as at the loss of a life."""
        if not self._is_single:
            return False
        counted = len(self._read("rewards")[game]) if self._is_sb3s else self._read("episode_lengths")[game]
        return counted >= steps

    def running_return(self, game: int) -> float | None:
        """None if the env has no monitor."""
        if self._is_sb3s:
            return float(sum(self._read("rewards")[game]))
        if self._is_single:
            return float(self._read("episode_returns")[game])
        if self._is_gymnasiums:
            return float(np.asarray(self._env.get_attr("episode_returns", game)[0])[game])
        for layer in sb3_layers(self._env):
            if isinstance(layer, VecMonitor):
                return float(layer.episode_returns[game])
        return None
