"""The observations' encoders. Each writes every byte of its output, which may start uninitialised."""

import functools
import math

import numpy as np
from numba import prange

from snake_gym.compiling import lean_kernel, run_threaded, share_of, threaded_kernel, threads_for
from snake_gym.constants import COLUMN_STEP, ROW_STEP
from snake_gym.game import EMPTY, NO_FOOD, Games, Snake, cells_of, is_open

NAMES = ("board", "planes", "window", "features")
_BOARD, _PLANES, _WINDOW, _FEATURES = range(len(NAMES))
_SIMD_ROUND = 64  # Places that a vectorised loop handles at once.
_MAX_PADDING = 16


@lean_kernel
def _fill(cells: np.ndarray, value: int) -> None:
    for cell in range(len(cells)):
        cells[cell] = value


@lean_kernel
def _light_outside(snake: Snake, width: int, plane: np.ndarray) -> None:
    """Light the cells that lie beyond the walls of a game on a smaller board."""
    if cells_of(snake) < len(plane):
        for row in range(snake.height):
            _fill(plane[row * width + snake.width : (row + 1) * width], 1)
        _fill(plane[snake.height * width :], 1)


@lean_kernel
def encode_board(cells: np.ndarray, width: int, snake: Snake, out: np.ndarray) -> None:
    size = len(cells)
    _fill(out[: 3 * size], 0)
    out[snake.head_row * width + snake.head_column] = 1
    out[size + snake.tail_row * width + snake.tail_column] = 1
    if snake.food_row != NO_FOOD:
        out[2 * size + snake.food_row * width + snake.food_column] = 1
    for direction in range(4):
        plane = out[(3 + direction) * size :]
        link = np.uint8(1 + direction)
        for cell in range(size):
            plane[cell] = cells[cell] == link
        _light_outside(snake, width, plane[:size])


@lean_kernel
def fill_heading_planes(snake: Snake, size: int, out: np.ndarray) -> None:
    _fill(out[3 * size : 4 * size], snake.heading & 1)
    _fill(out[4 * size :], ROW_STEP[snake.heading] + COLUMN_STEP[snake.heading] > 0)


@lean_kernel
def encode_planes(cells: np.ndarray, width: int, snake: Snake, out: np.ndarray) -> None:
    size = len(cells)
    head = out[:size]
    body = out[size : 2 * size]
    food = out[2 * size : 3 * size]
    _fill(head, 0)
    for cell in range(size):
        body[cell] = cells[cell] != EMPTY
    _light_outside(snake, width, head)
    _light_outside(snake, width, body)
    _fill(food, 0)
    fill_heading_planes(snake, size, out)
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
    # From two opposite corners, since picking by the heading would be a mispredicted branch.
    near_ahead, near_right = in_head_frame(heading, -row, -column)
    far_ahead, far_right = in_head_frame(heading, height - 1 - row, width - 1 - column)
    ahead, behind = max(near_ahead, far_ahead), -min(near_ahead, far_ahead)
    return ahead, max(near_right, far_right), behind, -min(near_right, far_right)


@functools.cache
def window_table(width: int, radius: int) -> np.ndarray:
    """For each place in a window: the way to its cell under each heading, how far ahead it is, and how far right.

    A few zeros may pad the places to a whole number of SIMD rounds, so users of the table write past the window.
    """
    forward, sideways = np.mgrid[radius : -radius - 1 : -1, -radius : radius + 1].reshape(2, -1)
    down, right = np.array([ROW_STEP, COLUMN_STEP])[:, :, None]
    ways = forward * (down * width + right) + sideways * (right * width - down)
    shortfall = -len(forward) % _SIMD_ROUND
    padding = shortfall if shortfall <= _MAX_PADDING else 0
    return np.pad(np.vstack([ways, forward, sideways]).astype(np.int32), ((0, 0), (0, padding)))


@lean_kernel
def add_walls(table: np.ndarray, distances: tuple[int, int, int, int], out: np.ndarray) -> None:
    """Set a window's places to 1 where they are not 0 already, or lie past :func:`wall_distances`."""
    forward, sideways = table[4], table[5]
    ahead = np.int32(distances[0])
    right = np.int32(distances[1])
    behind = np.int32(-distances[2])
    left = np.int32(-distances[3])
    for i in range(len(forward)):
        beyond = (forward[i] > ahead) | (forward[i] < behind) | (sideways[i] > right) | (sideways[i] < left)
        out[i] = beyond | (out[i] != 0)


@lean_kernel
def _read_windows(links: np.ndarray, snakes: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    """Places off the board read some other cell, and walls cover them later: loops of one length run fastest."""
    _, height, width = links.shape
    cells = links.reshape(-1)
    reach = table[4, 0] * (width + 1)
    for game in range(len(out)):
        snake = snakes[game]
        window = out[game]
        ways = table[snake.heading]
        head = (game * height + snake.head_row) * width + snake.head_column
        if reach <= head < len(cells) - reach:
            for i in range(len(ways)):
                window[i] = cells[np.uint64(head + ways[i])]
        else:
            for i in range(len(ways)):
                window[i] = cells[min(max(head + ways[i], 0), len(cells) - 1)]


@lean_kernel
def _finish_window(snake: Snake, table: np.ndarray, out: np.ndarray) -> None:
    radius = table[4, 0]
    heading = snake.heading
    side = 2 * radius + 1
    blocked = out
    food = out[side * side :]
    centre = side * side // 2
    height, width = np.int64(snake.height), np.int64(snake.width)
    add_walls(table, wall_distances(height, width, snake.head_row, snake.head_column, heading), blocked)
    _fill(food, 0)  # After the walls, since the table's padding runs into this plane.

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
def _encode(
    kind: int, table: np.ndarray, links: np.ndarray, snakes: np.ndarray, cells: np.ndarray, out: np.ndarray
) -> None:
    width = links.shape[2]
    if kind == _WINDOW:  # A pass of its own: reading bytes back as vectors just after writing them stalls the CPU.
        _read_windows(links, snakes, table, out)
    for game in range(len(out)):
        snake = snakes[game]
        if kind == _BOARD:
            encode_board(cells[game], width, snake, out[game])
        elif kind == _PLANES:
            encode_planes(cells[game], width, snake, out[game])
        elif kind == _WINDOW:
            _finish_window(snake, table, out[game])
        else:
            _encode_features(links[game], snake, out[game])


@threaded_kernel
def _encode_in_threads(
    kind: int,
    table: np.ndarray,
    links: np.ndarray,
    snakes: np.ndarray,
    cells: np.ndarray,
    out: np.ndarray,
    threads: int,
) -> None:
    for part in prange(threads):
        start, stop = share_of(len(out), part, threads)
        _encode(kind, table, links[start:stop], snakes[start:stop], cells[start:stop], out[start:stop])


class Encoder:
    """Turns games into uint8 observations of shape (games, *shape), in a fresh array unless given one.

    :param name: one of ``NAMES``
    :param view_radius: how many cells "window" reaches from the head
    """

    def __init__(self, name: str, height: int, width: int, view_radius: int) -> None:
        side = 2 * view_radius + 1
        self._kind = NAMES.index(name)
        self._radius = view_radius
        shapes = {
            "board": (7, height, width),
            "planes": (5, height, width),
            "window": (2, side, side),
            "features": (11,),
        }
        self.shape: tuple[int, ...] = shapes[name]
        self.nbytes = math.prod(self.shape)

    @property
    def name(self) -> str:
        return NAMES[self._kind]

    def __call__(self, games: Games, into: np.ndarray | None = None) -> np.ndarray:
        count = len(games.snakes)
        observations = np.empty((count, *self.shape), np.uint8) if into is None else into
        cells = games.links.reshape(count, -1)
        out = observations.reshape(count, -1)
        table = window_table(games.links.shape[2], self._radius)
        threads = min(count, threads_for(out.nbytes))
        if threads > 1:
            run_threaded(_encode_in_threads, out.nbytes, self._kind, table, *games, cells, out, threads)
        else:
            _encode(self._kind, table, *games, cells, out)
        return observations
