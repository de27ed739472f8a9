"""What the two game loops share: the record of a batch of games that are played at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from sb3_rainbow.common.checks import signature_of
from sb3_rainbow.evaluation.scores import CUT_OFF, Games

_STEPS_BETWEEN_REPORTS = 100


def uses_masks(model: Any, env_has_masks: bool) -> bool:
    """RainbowDQN says so itself. MaskablePPO and its like take masks, and always train with them."""
    if hasattr(model, "use_masking"):
        return bool(model.use_masking)
    return env_has_masks and hasattr(model, "predict") and "action_masks" in signature_of(model.predict).parameters


class GameBatch:
    """Games that start together.

    :ivar playing: the indices of those that have not ended, in order
    """

    def __init__(self, count: int, max_steps: int, bar: tqdm) -> None:
        self.scores = np.zeros(count)
        self.lengths = np.zeros(count, np.int64)
        self.endings = np.full(count, "", object)
        self.playing = np.arange(count)
        self.steps = 0
        self._max_steps = max_steps
        self._bar = bar
        self._checked_scores = np.zeros(count)

    def count_step(self) -> None:
        self.steps += 1
        if self.steps % _STEPS_BETWEEN_REPORTS == 0:
            self._bar.set_postfix_str(f"step {self.steps:,}", refresh=False)
            self._bar.update(0)

    @property
    def cut_off_is_due(self) -> bool:
        return self.steps % self._max_steps == 0

    def finish(self, games: Any, endings: Any) -> None:
        self.lengths[games] = self.steps
        self.endings[games] = endings
        self.playing = np.setdiff1d(self.playing, games, assume_unique=True)
        self._bar.update(len(games))

    def cut_off(self, spare_scorers: bool) -> None:
        """:param spare_scorers: a game that has scored since the last call plays on"""
        has_scored = (self.scores > self._checked_scores)[self.playing]
        self._checked_scores = self.scores.copy()
        self.finish(self.playing[~has_scored] if spare_scorers else self.playing, CUT_OFF)

    def games(self, is_scored_game: bool, rows: slice = slice(None)) -> Games:
        return Games(self.scores[rows], self.lengths[rows], self.endings[rows].astype(str), is_scored_game)


def joined(parts: Sequence[Games]) -> Games:
    return Games(
        scores=np.concatenate([part.scores for part in parts]),
        lengths=np.concatenate([part.lengths for part in parts]),
        endings=np.concatenate([part.endings for part in parts]),
        is_scored_game=parts[0].is_scored_game,
    )
