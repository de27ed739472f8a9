"""Starting games from late positions that the agent reached by itself."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from snake_gym.batch import batch_of
from snake_gym.config import number, whole_number
from snake_gym.game import Games, empty_games
from snake_gym.wrappers import Step, TrainingWrapper

_KEPT_MEALS = 0.1  # Positions a meal apart are much alike, so few are kept.


class LateRestarts(TrainingWrapper):
    """Keeps some positions from just after a meal, and starts some new games from those of the same board size.

    A restarted game begins at score 0. A reset that gives a seed forgets the kept positions, so that it repeats.

    :param probability: the chance that a new game is a restart, once its board has a kept position
    :param min_fill: the least share of its board that a kept snake fills
    :param capacity: how many positions are kept; the oldest go first
    """

    _carried = ("_kept", "_kept_count", "_rng")

    def __init__(self, env: VectorEnv, probability: float = 0.5, min_fill: float = 0.5, capacity: int = 4096) -> None:
        super().__init__(env)
        below = env
        while isinstance(below, TrainingWrapper):
            below = below.env
        if below is not env.unwrapped:
            name = type(below).__name__
            raise ValueError(f"{name} would not see the restarted games: put it outside LateRestarts, not inside.")
        self.probability, self.min_fill = number("probability", probability, 0, 1), number("min_fill", min_fill, 0, 1)
        self.capacity = whole_number("capacity", capacity, 1)
        config = batch_of(env).config
        self._kept, self._kept_count = empty_games(self.capacity, config.height, config.width), 0
        self._rng = np.random.default_rng()

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observations, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._kept_count = 0
            self._rng = np.random.default_rng(batch_of(self.env).games.snakes["stream"].tolist())
        elif set(options or ()) <= {"reset_mask"}:  # Positions that the caller gives stay as given.
            observations = self._restart_some(info["_score"], observations)
        return observations, info

    def step(self, actions: Any) -> Step:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        games = batch_of(self.env).games
        self._keep_some(games)
        return self._restart_some(games.snakes["steps"] == 0, observations), rewards, terminated, truncated, info

    def _keep_some(self, games: Games) -> None:
        snakes = games.snakes
        fed = (snakes["hunger"] == 0) & (snakes["steps"] > 0) & ~snakes["over"]
        late = snakes["length"] >= self.min_fill * snakes["height"].astype(int) * snakes["width"]
        for game in np.flatnonzero(fed & late):
            if self._rng.random() < _KEPT_MEALS:
                slot = self._kept_count % self.capacity
                self._kept.links[slot], self._kept.snakes[slot] = games.links[game], snakes[game]
                self._kept_count += 1

    def _restart_some(self, new: np.ndarray, observations: np.ndarray) -> np.ndarray:
        batch, kept = batch_of(self.env), self._kept.snakes[: self._kept_count]
        games, slots = [], []
        for game in np.flatnonzero(new):
            if self._rng.random() < self.probability:
                snake = batch.games.snakes[game]
                alike = np.flatnonzero((kept["height"] == snake["height"]) & (kept["width"] == snake["width"]))
                if len(alike):
                    games.append(game)
                    slots.append(self._rng.choice(alike))
        if not games:
            return observations
        batch.continue_from(np.array(games), Games(self._kept.links[slots], kept[slots]))
        if not self.fresh_observations:
            return batch.observe()
        observations[games] = batch.observe(np.array(games))
        return observations
