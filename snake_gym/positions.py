"""Start positions: checking those that users give, and reading them back from a game."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from snake_gym.constants import COLUMN_STEP, ROW_STEP, START_LENGTH
from snake_gym.game import NO_FOOD, Snake

_STEPS = np.array([ROW_STEP, COLUMN_STEP]).T


class Position(NamedTuple):
    """A checked start position, in cells as (row, column)."""

    body: np.ndarray  # (length, 2), head first
    exits: np.ndarray  # (length,) the direction in which the snake left each cell
    food: np.ndarray  # (2,), NO_FOOD for a random cell


def _cells(name: str, value: Any, dimensions: int, height: int, width: int) -> np.ndarray:
    form = "a (row, column) pair" if dimensions == 1 else "a list of (row, column) pairs"
    problem = ValueError(f"{name} must be {form} of whole numbers, not {value!r}.")
    try:
        cells = np.array(value)
    except ValueError:
        raise problem from None
    if cells.ndim != dimensions or cells.shape[-1] != 2 or cells.dtype.kind not in "iu":
        raise problem
    outside = ((cells < 0) | (cells >= (height, width))).any(axis=-1)
    if outside.any():
        raise ValueError(f"{name} cell {tuple(cells[outside][0].tolist())} is off the {height}x{width} board.")
    return np.ascontiguousarray(cells, np.int64)


def parse_position(options: Any, height: int, width: int) -> Position:
    """Check ``{"body": [head, ..., tail], "food": cell}``. Without ``food``, it falls at random."""
    if not isinstance(options, Mapping) or "body" not in options or set(options) - {"body", "food"}:
        given = list(options) if isinstance(options, Mapping) else options
        raise ValueError(f"A start position has the key 'body' and may have 'food', but got {given!r}.")
    body = _cells("body", options["body"], 2, height, width)
    if not START_LENGTH <= len(body) < height * width:
        raise ValueError(f"body has {len(body)} cells: give from {START_LENGTH} to {height * width - 1}.")

    visits = np.bincount(body[:, 0] * width + body[:, 1], minlength=height * width).reshape(height, width)
    if visits.max() > 1:
        raise ValueError(f"body overlaps itself at {tuple(np.argwhere(visits > 1)[0].tolist())}.")
    matches = ((body[:-1] - body[1:])[:, None] == _STEPS).all(axis=2)  # (length - 1, directions)
    if not matches.any(axis=1).all():
        gap = int(matches.any(axis=1).argmin())
        raise ValueError(
            f"body has a gap between {tuple(body[gap].tolist())} and {tuple(body[gap + 1].tolist())}: "
            "each cell must share an edge with the next."
        )
    exits = matches.argmax(axis=1)

    food = np.full(2, NO_FOOD, np.int64)
    if options.get("food") is not None:
        food = _cells("food", options["food"], 1, height, width)
        if visits[tuple(food)]:
            raise ValueError(f"food {tuple(food.tolist())} lies on the body: choose a free cell.")
    return Position(body, np.concatenate([exits[:1], exits]), food)


def read_position(links: np.ndarray, snake: Snake) -> dict[str, Any]:
    """One game, in the form that ``reset(options=...)`` takes."""
    row, column = int(snake["tail_row"]), int(snake["tail_column"])
    body = []
    for _ in range(snake["length"]):
        body.append((row, column))
        direction = links[row, column] - 1
        row, column = row + ROW_STEP[direction], column + COLUMN_STEP[direction]
    food = (int(snake["food_row"]), int(snake["food_column"]))
    return {"body": body[::-1], "food": None if food[0] == NO_FOOD else food}
