"""Gymnasium's one dict of arrays as SB3's list of dicts."""

from collections import UserList
from functools import cached_property
from typing import Any

import numpy as np

_ENDING_KEYS = ("final_obs", "final_info")


def split_info(info: dict[str, Any], games: np.ndarray) -> list[dict[str, Any]]:
    """Gymnasium's dict of arrays as a dict for each of ``games``."""
    split: list[dict[str, Any]] = [{} for _ in range(len(games))]
    for key, values in info.items():
        if key in _ENDING_KEYS or (isinstance(key, str) and key.startswith("_") and key[1:] in info):
            continue
        if isinstance(values, dict):
            column = split_info(values, games)
        elif np.ndim(values) == 0:
            column = [values] * len(games)
        else:
            rows = np.asarray(values)[games]
            column = rows.tolist() if rows.ndim == 1 else list(rows)
        present = np.asarray(info[f"_{key}"])[games] if f"_{key}" in info else np.True_
        if present.all():
            for each, value in zip(split, column, strict=True):
                each[key] = value
        else:
            for position in np.flatnonzero(present).tolist():
                split[position][key] = column[position]
    return split


class Infos(UserList[dict[str, Any]]):
    """It makes a game's dict when that is first read: 2048 of them take longer than Snake's step, and few are read."""

    def __init__(self, info: Any, count: int | None = None) -> None:
        if count is None:  # UserList's own methods build their results from plain lists.
            self.data = list(info)
        self._info, self._count = info, count or 0
        self._made: dict[int, dict[str, Any]] = {}

    @cached_property
    def data(self) -> list[dict[str, Any]]:  # type: ignore[override]
        everyone = split_info(self._info, np.arange(self._count))
        for game, made in self._made.items():
            everyone[game] = made
        return everyone

    def prepare(self, games: np.ndarray) -> None:
        """Make these games' dicts in one pass."""
        self._made = dict(zip(games.tolist(), split_info(self._info, games), strict=True)) | self._made

    def __len__(self) -> int:
        return len(self.data) if "data" in vars(self) else self._count

    def __copy__(self) -> Any:
        return list(self.data)

    def __iter__(self) -> Any:
        return iter(self.data)

    def __getitem__(self, game: Any) -> Any:
        return self._made[game] if self._is_made(game) else self.data[game]

    def __setitem__(self, game: Any, info: Any) -> None:
        (self._made if self._is_made(game) else self.data)[game] = info

    def _is_made(self, game: Any) -> bool:
        return "data" not in vars(self) and not isinstance(game, slice) and game in self._made
