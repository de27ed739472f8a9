"""Snapshots: the whole state of a batch as a dict of plain arrays, checked before it is trusted."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from snake_gym.compiling import kernel
from snake_gym.constants import COLUMN_STEP, MIN_SIDE, ROW_STEP, START_LENGTH
from snake_gym.game import EMPTY, NO_FOOD, PLAYING, SNAKE, STARVED, WON, Games, Snake, empty_games, on_board

Snapshot = dict[str, np.ndarray]
_FIELDS: tuple[str, ...] = SNAKE.names or ()
_SIZE_FIELDS = {"height", "width", "next_height", "next_width"}  # Older snapshots lack these.


def take_snapshot(games: Games) -> Snapshot:
    return {"links": games.links.copy()} | {name: games.snakes[name].copy() for name in _FIELDS}


@kernel
def _fault_in(whole: np.ndarray, snake: Snake) -> str:
    heights, widths = (snake.height, snake.next_height), (snake.width, snake.next_width)
    if min(heights + widths) < MIN_SIDE or max(heights) > whole.shape[0] or max(widths) > whole.shape[1]:
        return "its board does not fit this env"
    links = whole[: snake.height, : snake.width]
    if not START_LENGTH <= snake.length <= links.size or np.count_nonzero(whole) != snake.length:
        return "its length does not match its cells"
    row, column = np.int64(snake.tail_row), np.int64(snake.tail_column)
    direction = -1
    for cells_left in range(snake.length - 1, -1, -1):
        if not on_board(links, row, column) or not 1 <= links[row, column] <= 4:
            return "its body has a gap"
        # The links fix the path, so meeting the head only at the end also rules out loops.
        is_head = row == snake.head_row and column == snake.head_column
        if is_head != (cells_left == 0):
            return "its body does not lead from the tail to the head"
        if cells_left:
            direction = int(links[row, column]) - 1
            row, column = row + ROW_STEP[direction], column + COLUMN_STEP[direction]
    if snake.heading != direction or links[row, column] != 1 + direction:
        return "its heading does not continue its neck"
    full = snake.length == links.size
    if full and (snake.food_row != NO_FOOD or snake.food_column != NO_FOOD):
        return "it has food on a full board"
    if not full and not on_board(links, snake.food_row, snake.food_column):
        return "its food is off the board"
    if not full and links[snake.food_row, snake.food_column] != EMPTY:
        return "its food lies on the body"
    if not PLAYING <= snake.outcome <= STARVED or full != (snake.outcome == WON):
        return "its outcome does not match its board"
    if snake.outcome != PLAYING and not snake.over:
        return "it has an outcome but is not over"
    if not (0 <= snake.hunger <= snake.steps and 0 <= snake.score <= snake.length - START_LENGTH):
        return "its counters are out of range"
    return ""


@kernel
def _first_fault(games: Games) -> tuple[int, str]:
    for game in range(len(games.snakes)):
        fault = _fault_in(games.links[game], games.snakes[game])
        if fault:
            return game, fault
    return -1, ""


def _field(snapshot: Mapping[str, Any], name: str, like: np.ndarray) -> np.ndarray:
    given = np.asarray(snapshot[name])
    if given.shape != like.shape:
        meaning = " (games, height, width)" if name == "links" else ""
        raise ValueError(
            f"The snapshot's {name!r} has shape {given.shape}, but this env needs {like.shape}{meaning}: "
            "restore it into an env of the same board size and number of games."
        )
    if given.dtype.kind not in "biu" or not np.array_equal(given.astype(like.dtype), given):
        raise ValueError(f"The snapshot's {name!r} holds values that do not fit {like.dtype}.")
    return given


def parse_snapshot(snapshot: Any, like: Games) -> Games:
    """New games, of the same size as ``like``, that hold the snapshot."""
    if not isinstance(snapshot, Mapping) or set(snapshot) | _SIZE_FIELDS != {"links", *_FIELDS}:
        raise ValueError(f"A snapshot is the dict that get_state() returns: links, {', '.join(_FIELDS)}.")
    games = empty_games(*like.links.shape)
    games.links[:] = _field(snapshot, "links", games.links)
    for name in snapshot.keys() - {"links"}:
        games.snakes[name] = _field(snapshot, name, games.snakes[name])
    game, fault = _first_fault(games)
    if game >= 0:
        raise ValueError(f"Game {game} of the snapshot is impossible: {fault}.")
    return games
