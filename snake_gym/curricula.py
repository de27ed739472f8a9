"""Boards of several sizes in one batch, and a curriculum that takes in larger ones as the agent succeeds."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium.vector import VectorEnv

from snake_gym.batch import batch_of
from snake_gym.checks import number, whole_number
from snake_gym.config import Size
from snake_gym.constants import START_LENGTH
from snake_gym.wrappers import Step, TrainingWrapper, final_info


class MixedSizes(TrainingWrapper):
    """Shares the games equally among ``sizes``. Observations keep the shape of the env's own board.

    :param sizes: boards no larger than the env's, each a side or (height, width)
    """

    def __init__(self, env: VectorEnv, sizes: Sequence[Size]) -> None:
        super().__init__(env)
        batch = batch_of(env)
        self.sizes = batch.config.parse_sizes(sizes).tolist()
        batch.set_sizes([self.sizes[game % len(self.sizes)] for game in range(self.num_envs)])


class SizeCurriculum(TrainingWrapper):
    """Starts every game on the first of ``sizes``, and takes in the next once the newest is played well.

    A game in play keeps its board. Games from given or restarted positions do not count as evidence.

    :param sizes: boards no larger than the env's, each a side or (height, width), easiest first
    :param threshold: the mean share of a full board's score that counts as playing well
    :param window: how many of the latest games on the newest board that mean is over
    :param newest_share: the share of the games that the newest board gets; the earlier boards split the rest
    """

    _carried: ClassVar[tuple[str, ...]] = ("level", "_recent")

    def __init__(
        self,
        env: VectorEnv,
        sizes: Sequence[Size],
        threshold: float = 0.8,
        window: int = 200,
        newest_share: float = 0.5,
    ) -> None:
        super().__init__(env)
        self.sizes = batch_of(env).config.parse_sizes(sizes).tolist()
        self.threshold = number("threshold", threshold, 0, 1)
        self.window = whole_number("window", window, 1)
        self.newest_share = number("newest_share", newest_share, 0, 1)
        self._recent: list[float] = []  # The latest games' shares of a full board's score.
        self._enter(0)

    @property
    def success(self) -> float:
        """The mean share of a full board's score in the latest games on the newest board."""
        return float(np.mean(self._recent)) if self._recent else 0.0

    def set_progress(self, progress: dict[str, Any]) -> None:
        self._enter(whole_number("level", progress["level"], 0, len(self.sizes) - 1))
        self._recent = list(progress["recent"])

    def _enter(self, level: int) -> None:
        self.level = level  # The index of the newest board.
        self._recent = []
        on_newest = max(1, round(self.newest_share * self.num_envs)) if level else self.num_envs
        levels = [level] * on_newest + [game % level for game in range(self.num_envs - on_newest)]
        batch_of(self.env).set_sizes([self.sizes[each] for each in levels])

    def step(self, actions: Any) -> Step:
        height, width = self.sizes[self.level]
        snakes = batch_of(self.env).games.snakes  # Read first: the step may start the next games.
        on_newest_board = (snakes["height"] == height) & (snakes["width"] == width)
        played_from_start = snakes["length"] - snakes["score"] == START_LENGTH
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        is_evidence = on_newest_board & played_from_start & (terminated | truncated)
        if is_evidence.any():
            full_score = height * width - START_LENGTH
            self._note_games(final_info(info)["score"][is_evidence] / full_score)
        return observations, rewards, terminated, truncated, info

    def _note_games(self, shares_of_full_score: np.ndarray) -> None:
        self._recent = (self._recent + shares_of_full_score.tolist())[-self.window :]
        has_next_board = self.level + 1 < len(self.sizes)
        has_enough_games = len(self._recent) == self.window
        if has_next_board and has_enough_games and self.success >= self.threshold:
            self._enter(self.level + 1)


class TimedCurriculum(SizeCurriculum):
    """A :class:`SizeCurriculum` that keeps to a budget: each size comes by its due time, if not earlier.

    :param deadline: the transitions by which it reaches the last size. The others are due at even gaps before that.
    """

    _carried = (*SizeCurriculum._carried, "_steps")

    def __init__(
        self,
        env: VectorEnv,
        sizes: Sequence[Size],
        deadline: int,
        threshold: float = 0.8,
        window: int = 200,
        newest_share: float = 0.5,
    ) -> None:
        super().__init__(env, sizes, threshold, window, newest_share)
        self.deadline = whole_number("deadline", deadline, 1)
        self._steps = 0

    def set_progress(self, progress: dict[str, Any]) -> None:
        super().set_progress(progress)
        self._steps = whole_number("steps", progress["steps"], 0)

    def step(self, actions: Any) -> Step:
        result = super().step(actions)
        self._steps += self.num_envs
        last_level = len(self.sizes) - 1
        due_level = min(last_level, self._steps * last_level // self.deadline)
        if self.level < due_level:
            self._enter(due_level)
        return result
