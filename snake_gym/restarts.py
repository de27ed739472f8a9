"""Starting games from late positions that the agent reached by itself."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from snake_gym.batch import batch_of
from snake_gym.checks import number, whole_number
from snake_gym.game import Games, empty_games
from snake_gym.wrappers import Step, TrainingWrapper

_KEPT_MEALS = 0.1  # Positions a meal apart are much alike, so few are kept.
_POSITIONS_IN_PROGRESS = 256  # Enough to restart from until new ones come, and small beside a model.


class LateRestarts(TrainingWrapper):
    """Keeps some positions from just after a meal, and starts some new games from those of the same board size.

    A restarted game begins at score 0. So that it repeats, a reset that gives a seed forgets the kept positions,
    but for those that ``set_progress`` gave.

    :param probability: the chance that a new game is a restart, once its board has a kept position
    :param min_fill: the least share of its board that a kept snake fills
    :param capacity: how many positions are kept; the oldest go first
    """

    _carried = ("_kept", "_kept_count", "_rng")
    _given: Games | None = None  # By set_progress.

    def __init__(self, env: VectorEnv, probability: float = 0.5, min_fill: float = 0.5, capacity: int = 4096) -> None:
        super().__init__(env)
        below = env
        while isinstance(below, TrainingWrapper):
            below = below.env
        if below is not env.unwrapped:
            name = type(below).__name__
            raise ValueError(f"{name} would not see the restarted games: put it outside LateRestarts, not inside.")
        self.probability = number("probability", probability, 0, 1)
        self.min_fill = number("min_fill", min_fill, 0, 1)
        self.capacity = whole_number("capacity", capacity, 1)
        config = batch_of(env).config
        self._kept = empty_games(self.capacity, config.height, config.width)  # A ring.
        self._kept_count = 0  # Those since overwritten included.
        self._rng = np.random.default_rng()

    def get_progress(self) -> dict[str, Any]:
        """The newest kept positions, oldest first."""
        count = min(self._kept_count, self.capacity, _POSITIONS_IN_PROGRESS)
        slots = np.arange(self._kept_count - count, self._kept_count) % self.capacity
        return {"links": self._kept.links[slots], "snakes": self._kept.snakes[slots]}

    def set_progress(self, progress: dict[str, Any]) -> None:
        given = Games(progress["links"][-self.capacity :].copy(), progress["snakes"][-self.capacity :].copy())
        board = given.links.shape[1:]
        own_board = self._kept.links.shape[1:]
        if board != own_board:
            raise ValueError(f"These positions are from an env of size {board}, and this one is {own_board}.")
        self._given = given
        self._keep_only_the_given()

    def _keep_only_the_given(self) -> None:
        self._kept_count = 0
        if self._given is not None:
            self._kept_count = len(self._given.snakes)
            self._kept.links[: self._kept_count] = self._given.links
            self._kept.snakes[: self._kept_count] = self._given.snakes

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observations, info = self.env.reset(seed=seed, options=options)
        gives_positions = any(key != "reset_mask" for key in options or ())
        if seed is not None:
            self._keep_only_the_given()
            self._rng = np.random.default_rng(batch_of(self.env).games.snakes["stream"].tolist())
        elif not gives_positions:
            was_reset = info["_score"]
            observations = self._restart_some(was_reset, observations)
        return observations, info

    def step(self, actions: Any) -> Step:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        games = batch_of(self.env).games
        self._keep_some(games)
        observations = self._restart_some(games.snakes["steps"] == 0, observations)
        return observations, rewards, terminated, truncated, info

    def _keep_some(self, games: Games) -> None:
        snakes = games.snakes
        just_ate = (snakes["hunger"] == 0) & (snakes["steps"] > 0) & ~snakes["over"]
        is_late = snakes["length"] >= self.min_fill * snakes["height"].astype(int) * snakes["width"]
        for game in np.flatnonzero(just_ate & is_late):
            if self._rng.random() < _KEPT_MEALS:
                slot = self._kept_count % self.capacity
                self._kept.links[slot] = games.links[game]
                self._kept.snakes[slot] = snakes[game]
                self._kept_count += 1

    def _restart_some(self, is_new: np.ndarray, observations: np.ndarray) -> np.ndarray:
        batch = batch_of(self.env)
        kept = self._kept.snakes[: self._kept_count]
        games = []
        slots = []
        for game in np.flatnonzero(is_new):
            if self._rng.random() < self.probability:
                snake = batch.games.snakes[game]
                same_size = np.flatnonzero((kept["height"] == snake["height"]) & (kept["width"] == snake["width"]))
                if len(same_size):
                    games.append(game)
                    slots.append(self._rng.choice(same_size))
        if not games:
            return observations
        batch.continue_from(np.array(games), Games(self._kept.links[slots], kept[slots]))
        if not self.fresh_observations:
            return batch.observe()
        observations[games] = batch.observe(np.array(games))
        return observations
