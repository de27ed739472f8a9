"""SnakePolicy's input: a fixed geometric view of the board, centred on the head and turned heading up.

It only crops, rotates, pools and takes coordinates. This is the numba version, for the CPU.
:mod:`sb3_rainbow.snake.torch_view` gives the same numbers on other devices.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch as th
from numba.cpython.unsafe.numbers import trailing_zeros

from sb3_rainbow.buffers.codecs import low_bits
from sb3_rainbow.common.compiling import kernel, lean_kernel
from snake_gym.constants import COLUMN_STEP, ROW_STEP
from snake_gym.observations import add_walls, in_head_frame, wall_distances, window_table

BOARD_PLANES = 7
FOOD_RADIUS = 2
_FOOD_SIDE = 2 * FOOD_RADIUS + 1
_TARGET_FEATURES = 6
_SCALARS = 2 * _TARGET_FEATURES + 7
_ANY_SIZE_SCALARS = 6
HEADING_FEATURES = 4
OFFSET_REACH, WALL_REACH = 16, 8  # In a view for any size, further counts as this far.


class ViewLayout(NamedTuple):
    """The parts of the view, in order. All squares are read row by row, with the top row furthest ahead.

    1. blocked: walls and body (not the tail, which moves away) within ``radius``
    2. links: within ``link_radius``, which way the body runs, forwards and then rightwards ("board" only)
    3. the food, within 2 cells
    4. the whole body, averaged over ``blocks`` x ``blocks`` squares of side ``pool``
    5. offsets of food and tail, distances to the walls, length, and the parity of two of those distances
    6. with ``any_size``: the steps to food and tail, the two parities' product, and how few cells are free and taken

    The heading comes apart from these. With ``any_size`` there is no part 4, and part 5 is on scales of its own and
    not the board's, so that each entry means the same on every board.
    """

    height: int
    width: int
    radius: int
    link_radius: int  # -1: no links.
    pool: int
    blocks: int
    parity: bool
    any_size: bool

    @property
    def scalars(self) -> int:
        return _SCALARS + self.any_size * _ANY_SIZE_SCALARS

    @property
    def size(self) -> int:
        links = 2 * max(2 * self.link_radius + 1, 0) ** 2
        squares = (2 * self.radius + 1) ** 2 + links + _FOOD_SIDE**2 + self.blocks**2
        return squares + self.scalars


@lean_kernel
def _last_lit(plane: np.ndarray, among: np.ndarray) -> int:
    """The index of the last cell that is lit in both, or -1. A maximum vectorises, where a search would not."""
    last = np.int16(0)
    for cell in range(len(plane)):
        last = max(last, np.int16(np.int16(cell + 1) * np.int16((plane[cell] != 0) & (among[cell] != 0))))
    return int(last) - 1


@lean_kernel
def _read_links(planes: np.ndarray, links: np.ndarray) -> None:
    """1 + the direction in which the snake left each cell, or 0. "planes" has no directions, and gives 1."""
    if len(planes) == BOARD_PLANES:
        up, right, down, left = planes[3], planes[4], planes[5], planes[6]
        for cell in range(len(links)):
            link = np.uint8(up[cell] + 2 * right[cell] + 3 * down[cell] + 4 * left[cell])
            links[cell] = link if link <= 4 else np.uint8(0)  # More: beyond the walls of a smaller board.
    else:
        head, body = planes[0], planes[1]
        for cell in range(len(links)):
            links[cell] = (head[cell] ^ body[cell]) & 1


@lean_kernel
def _own_size(planes: np.ndarray, height: int, width: int) -> tuple[int, int]:
    """A game may have a smaller board in the top left corner. Beyond it, planes that exclude each other are lit."""
    first = 3 if len(planes) == BOARD_PLANES else 0
    one = planes[first]
    other = planes[first + 1]
    rows = 1
    columns = 1
    if not one[-1] & other[-1]:
        return height, width
    for row in range(1, height):
        rows += (one[row * width] & other[row * width]) == 0
    for column in range(1, width):
        columns += (one[column] & other[column]) == 0
    return rows, columns


@lean_kernel
def _describe_target(forward: int, sideways: int, scale: float, out: np.ndarray) -> None:
    out[0] = min(max(forward * scale, -1.0), 1.0)
    out[1] = min(max(sideways * scale, -1.0), 1.0)
    out[2], out[3] = min(max(forward, -1), 1), min(max(sideways, -1), 1)
    out[4] = min(max(forward, -4), 4) / 4
    out[5] = min(max(sideways, -4), 4) / 4


class _Tables(NamedTuple):
    """A layout's geometry, worked out once, so that the kernel visits only the snake's own cells."""

    spots: np.ndarray  # (cells,) numbered so that the difference of two names the offset between them.
    places: np.ndarray  # (heading, offset, 4): the view's entries for blocked, both links, and pooled.
    window: np.ndarray  # For add_walls.


class _Scratch(NamedTuple):
    """One board's links, and its body as a bit for each cell: both as bytes, and as the same memory in words."""

    links: np.ndarray
    link_words: np.ndarray
    body_bytes: np.ndarray
    body_words: np.ndarray


@functools.cache
def _tables(layout: ViewLayout) -> _Tables:
    height, width, radius, near = layout[:4]
    down, right = np.mgrid[1 - height : height, 1 - width : width].reshape(2, -1)
    ahead_row, ahead_column = np.array([ROW_STEP, COLUMN_STEP])[:, :, None]
    forward, sideways = down * ahead_row + right * ahead_column, down * ahead_column - right * ahead_row

    def places(start: int, half: int, pool: int = 1) -> np.ndarray:
        row, column = half - (forward + pool // 2) // pool, half + (sideways + pool // 2) // pool
        inside = (np.minimum(row, column) >= 0) & (np.maximum(row, column) <= 2 * half)
        # What falls outside goes to the last entry, which is written afresh afterwards.
        return np.where(inside, start + row * (2 * half + 1) + column, layout.size - 1)

    blocked = (2 * radius + 1) ** 2
    links = max(2 * near + 1, 0) ** 2
    pooled = places(blocked + 2 * links + _FOOD_SIDE**2, (layout.blocks - 1) // 2, layout.pool)
    entries = np.stack([places(0, radius), places(blocked, near), places(blocked + links, near), pooled], axis=2)
    spots = np.arange(height)[:, None] * (2 * width - 1) + np.arange(width)
    return _Tables(spots.ravel().astype(np.uint32), entries.astype(np.uint32), window_table(width, radius))


@lean_kernel
def _draw_body(tables: _Tables, scratch: _Scratch, head: int, tail: int, heading: int, out: np.ndarray) -> int:
    """Mark the snake's cells in every square, count them in the pooled ones, and return its length."""
    for i, word in enumerate(scratch.link_words):
        scratch.body_bytes[i] = low_bits(word | word >> np.uint64(1) | word >> np.uint64(2))
    spots = tables.spots
    places = tables.places[heading]
    places = places[len(places) // 2 - spots[head] :]
    forwards, rightwards = LINK_FORWARD[heading], LINK_FORWARD[(heading + 1) & 3]
    length = 0
    for i, bits in enumerate(scratch.body_words):
        while bits:
            cell = np.uint64(64 * i) + trailing_zeros(bits)
            place = places[spots[cell]]
            link = scratch.links[cell]
            out[place[0]] = 1
            out[place[1]] = forwards[link]
            out[place[2]] = rightwards[link]
            out[place[3]] += np.float32(1)
            bits &= bits - np.uint64(1)
            length += 1
    if tail >= 0:
        out[places[spots[tail], 0]] = 0
    return length


@lean_kernel
def _view_one(layout: ViewLayout, tables: _Tables, planes: np.ndarray, scratch: _Scratch, out: np.ndarray) -> Any:
    links = scratch.links
    width = layout.width
    is_board = len(planes) == BOARD_PLANES
    _read_links(planes, links)
    head = max(_last_lit(planes[0], links), 0)
    food = _last_lit(planes[2], planes[2])
    tail = _last_lit(planes[1], links) if is_board else -1
    row, column = head // width, head % width
    rows, columns = _own_size(planes, layout.height, width)
    rows, columns = max(rows, row + 1), max(columns, column + 1)  # Only for samples from the space, which are no games.
    if is_board:
        heading = (np.int64(links[head]) - 1) & 3
    else:
        horizontal, increasing = np.int64(planes[3, 0] != 0), np.int64(planes[4, 0] != 0)
        heading = horizontal + 2 * (horizontal ^ increasing)
    ahead, right, behind, left = wall_distances(rows, columns, row, column, heading)

    for i in range(len(out)):
        out[i] = 0
    add_walls(tables.window, (ahead, right, behind, left), out)
    length = _draw_body(tables, scratch, head, tail, heading, out)
    food_square = out[len(out) - _SCALARS - layout.any_size * _ANY_SIZE_SCALARS - layout.blocks**2 - _FOOD_SIDE**2 :]
    pooled = food_square[_FOOD_SIDE**2 :]
    scalars = pooled[layout.blocks**2 :]
    share = np.float32(1 / layout.pool**2)
    for i in range(layout.blocks**2):
        pooled[i] *= share

    scale = 1 / (OFFSET_REACH if layout.any_size else max(rows, columns))
    food_steps = tail_steps = 0
    if food >= 0:
        forward, sideways = in_head_frame(heading, food // width - row, food % width - column)
        _describe_target(forward, sideways, scale, scalars)
        food_steps = abs(forward) + abs(sideways)
        if max(abs(forward), abs(sideways)) <= FOOD_RADIUS:
            food_square[(FOOD_RADIUS - forward) * _FOOD_SIDE + FOOD_RADIUS + sideways] = 1
    if tail >= 0:
        forward, sideways = in_head_frame(heading, tail // width - row, tail % width - column)
        _describe_target(forward, sideways, scale, scalars[_TARGET_FEATURES:])
        tail_steps = abs(forward) + abs(sideways)
    last = scalars[2 * _TARGET_FEATURES :]
    wall_scale = 1 / WALL_REACH if layout.any_size else scale
    last[0] = min(ahead * wall_scale, 1.0)
    last[1] = min(right * wall_scale, 1.0)
    last[2] = min(behind * wall_scale, 1.0)
    last[3] = min(left * wall_scale, 1.0)
    last[4] = length / (rows * columns)
    last[5] = (2 * (ahead & 1) - 1) * layout.parity
    last[6] = (2 * (right & 1) - 1) * layout.parity
    if layout.any_size:
        free = max(rows * columns - length, 1)
        last[7] = min(food_steps * scale / 2, 1.0)
        last[8] = min(tail_steps * scale / 2, 1.0)
        last[9] = last[5] * last[6]
        last[10] = 4 / (3 + free)
        last[11] = 16 / (16 + free)
        last[12] = 16 / (16 + length)
    return heading


# [heading, link]: 1 if the link runs with that heading, -1 if against it.
LINK_FORWARD = np.zeros((4, 8), np.float32)
LINK_FORWARD[:, 1:5] = np.eye(4) - np.roll(np.eye(4), 2, axis=1)


@kernel
def _view_all(sizes: np.ndarray, tables: Any, boards: np.ndarray, out: np.ndarray, headings: np.ndarray) -> None:
    layout = ViewLayout(sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5], sizes[6] != 0, sizes[7] != 0)
    body = np.zeros(-(-boards.shape[2] // 64), np.uint64)
    links = np.zeros(8 * len(body), np.uint64)
    scratch = _Scratch(links.view(np.uint8)[: boards.shape[2]], links, body.view(np.uint8), body)
    _view_each(layout, _Tables(*tables), boards, scratch, out, headings)


@lean_kernel
def _view_each(
    layout: ViewLayout, tables: _Tables, boards: np.ndarray, scratch: _Scratch, out: np.ndarray, headings: np.ndarray
) -> None:
    for game in range(len(boards)):
        headings[game] = _view_one(layout, tables, boards[game], scratch, out[game])


def view_on_cpu(layout: ViewLayout, observations: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    boards = np.ascontiguousarray(observations.detach().numpy(), np.uint8).reshape(*observations.shape[:2], -1)
    out = np.empty((len(boards), layout.size), np.float32)
    headings = np.empty(len(boards), np.int64)
    _view_all(np.array(layout), tuple(_tables(layout)), boards, out, headings)
    return th.from_numpy(out), th.from_numpy(headings)
