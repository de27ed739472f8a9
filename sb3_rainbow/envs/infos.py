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
        if key in _ENDING_KEYS or _is_presence_mask(key, info):
            continue
        column = _column(values, games)
        present = info.get(f"_{key}")
        has_key = [True] * len(games) if present is None else np.asarray(present)[games].tolist()
        for own, value, is_present in zip(split, column, has_key, strict=True):
            if is_present:
                own[key] = value
    return split


def _is_presence_mask(key: Any, info: dict[str, Any]) -> bool:
    return isinstance(key, str) and key.startswith("_") and key[1:] in info


def _column(values: Any, games: np.ndarray) -> list[Any]:
    if isinstance(values, dict):
        return split_info(values, games)
    array = np.asarray(values)
    if array.ndim == 0:
        return [values] * len(games)
    return array[games].tolist() if array.ndim == 1 else list(array[games])


class Infos(UserList[dict[str, Any]]):
    """It makes a game's dict when that is first read: 2048 of them take longer than Snake's step, and few are read."""

    def __init__(self, info: Any, count: int | None = None) -> None:
        if count is None:  # UserList's own methods build their results from plain lists.
            self.data = list(info)
        self._info = info
        self._count = count or 0
        self._made: dict[int, dict[str, Any]] = {}

    @cached_property
    def data(self) -> list[dict[str, Any]]:  # type: ignore[override]
        everyone = split_info(self._info, np.arange(self._count))
        for game, made in self._made.items():
            everyone[game] = made
        return everyone

    def replace(self, games: np.ndarray, infos: list[dict[str, Any]]) -> None:
        """Give these games other dicts, before any is read."""
        self._made = dict(zip(games.tolist(), infos, strict=True))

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
