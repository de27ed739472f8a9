"""One encoder per observation. Each writes every byte of its output, which may start uninitialised."""

import math
from typing import Any

import numpy as np
from numba import prange

from snake_gym.compiling import lean_kernel, threaded_kernel, threads_for
from snake_gym.constants import COLUMN_STEP, ROW_STEP
from snake_gym.game import EMPTY, NO_FOOD, Games, Snake, is_open

NAMES = ("board", "planes", "window", "features")
_BOARD, _PLANES, _WINDOW, _FEATURES = range(len(NAMES))


@lean_kernel
def _fill(cells: np.ndarray, value: int) -> None:
    for cell in range(len(cells)):
        cells[cell] = value


@lean_kernel
def _encode_board(cells: np.ndarray, width: int, snake: Snake, out: np.ndarray) -> None:
    size = len(cells)
    _fill(out[: 3 * size], 0)
    out[snake.head_row * width + snake.head_column] = 1
    out[size + snake.tail_row * width + snake.tail_column] = 1
    if snake.food_row != NO_FOOD:
        out[2 * size + snake.food_row * width + snake.food_column] = 1
    for direction in range(4):
        plane, link = out[(3 + direction) * size :], np.uint8(1 + direction)
        for cell in range(size):
            plane[cell] = cells[cell] == link


@lean_kernel
def _encode_planes(cells: np.ndarray, width: int, snake: Snake, out: np.ndarray) -> None:
    size = len(cells)
    head, body, food = out[:size], out[size : 2 * size], out[2 * size : 3 * size]
    _fill(head, 0)
    for cell in range(size):
        body[cell] = cells[cell] != EMPTY
    _fill(food, 0)
    _fill(out[3 * size : 4 * size], snake.heading & 1)
    _fill(out[4 * size :], ROW_STEP[snake.heading] + COLUMN_STEP[snake.heading] > 0)
    head[snake.head_row * width + snake.head_column] = 1
    body[snake.head_row * width + snake.head_column] = 0
    if snake.food_row != NO_FOOD:
        food[snake.food_row * width + snake.food_column] = 1


@lean_kernel
def in_head_frame(heading: int, down: int, right: int) -> tuple[int, int]:
    """Turn an offset on the board into cells (ahead of, to the right of) the head."""
    ahead_row, ahead_column = ROW_STEP[heading], COLUMN_STEP[heading]
    return down * ahead_row + right * ahead_column, down * ahead_column - right * ahead_row


@lean_kernel
def wall_distances(height: int, width: int, row: int, column: int, heading: int) -> tuple[int, int, int, int]:
    """Cells between the head and the wall: ahead, right, behind, left."""
    room: Any = (np.int64(row), width - 1 - column, height - 1 - row, np.int64(column))
    return room[heading], room[(heading + 1) & 3], room[(heading + 2) & 3], room[(heading + 3) & 3]


@lean_kernel
def _encode_window(cells: np.ndarray, width: int, snake: Snake, radius: int, out: np.ndarray) -> None:
    side, heading = 2 * radius + 1, snake.heading
    blocked, food = out[: side * side], out[side * side :]
    _fill(blocked, 1)
    _fill(food, 0)
    centre, head = radius * side + radius, snake.head_row * width + snake.head_column
    ahead, right, behind, left = wall_distances(len(cells) // width, width, snake.head_row, snake.head_column, heading)
    ahead_stride = ROW_STEP[heading] * width + COLUMN_STEP[heading]
    right_stride = COLUMN_STEP[heading] * width - ROW_STEP[heading]
    for forward in range(-min(behind, radius), min(ahead, radius) + 1):
        for sideways in range(-min(left, radius), min(right, radius) + 1):
            # Unsigned indices spare numba's test for negative ones.
            cell = np.uint64(head + forward * ahead_stride + sideways * right_stride)
            blocked[np.uint64(centre - forward * side + sideways)] = cells[cell] != EMPTY

    forward, sideways = in_head_frame(heading, snake.tail_row - snake.head_row, snake.tail_column - snake.head_column)
    if max(abs(forward), abs(sideways)) <= radius:
        blocked[centre - forward * side + sideways] = 0
    if snake.food_row != NO_FOOD:
        forward, sideways = in_head_frame(
            heading, snake.food_row - snake.head_row, snake.food_column - snake.head_column
        )
        forward, sideways = min(max(forward, -radius), radius), min(max(sideways, -radius), radius)
        food[centre - forward * side + sideways] = 1


@lean_kernel
def _encode_features(links: np.ndarray, snake: Snake, out: np.ndarray) -> None:
    for turn in range(3):
        out[turn] = not is_open(links, snake, (snake.heading + turn - 1) & 3)
    down, right = snake.food_row - snake.head_row, snake.food_column - snake.head_column
    for direction in range(4):
        out[3 + direction] = direction == snake.heading
        lies_there = down * ROW_STEP[direction] + right * COLUMN_STEP[direction] > 0
        out[7 + direction] = lies_there and snake.food_row != NO_FOOD


@lean_kernel
def _encode(kind: int, radius: int, games: Games, cells: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    width = games.links.shape[2]
    for game in range(start, stop):
        snake = games.snakes[game]
        if kind == _BOARD:
            _encode_board(cells[game], width, snake, out[game])
        elif kind == _PLANES:
            _encode_planes(cells[game], width, snake, out[game])
        elif kind == _WINDOW:
            _encode_window(cells[game], width, snake, radius, out[game])
        else:
            _encode_features(games.links[game], snake, out[game])


@threaded_kernel
def _encode_in_threads(
    kind: int,
    radius: int,
    links: np.ndarray,
    snakes: np.ndarray,
    cells: np.ndarray,
    out: np.ndarray,
    threads: int,
) -> None:
    for part in prange(threads):
        start, stop = len(out) * np.int64(part) // threads, len(out) * np.int64(part + 1) // threads
        _encode(kind, radius, Games(links, snakes), cells, out, start, stop)


class Encoder:
    """Turns games into fresh arrays of the named observation."""

    def __init__(self, name: str, height: int, width: int, view_radius: int) -> None:
        side = 2 * view_radius + 1
        self._kind = NAMES.index(name)
        self._radius = view_radius
        self.shape = ((7, height, width), (5, height, width), (2, side, side), (11,))[self._kind]
        self.nbytes = math.prod(self.shape)

    def __call__(self, games: Games) -> np.ndarray:
        count = len(games.snakes)
        observations = np.empty((count, *self.shape), np.uint8)
        cells, out = games.links.reshape(count, -1), observations.reshape(count, -1)
        threads = min(count, threads_for(out.nbytes))
        if threads > 1:
            _encode_in_threads(self._kind, self._radius, *games, cells, out, threads)
        else:
            _encode(self._kind, self._radius, games, cells, out, 0, count)
        return observations
