"""SnakePolicy's input: a fixed geometric view of the board, centred on the head and turned heading up.

It only crops, rotates, pools and takes coordinates. There is a numba version for the CPU and a torch
version for other devices, which give the same numbers.
"""

from typing import NamedTuple

import numpy as np
import torch as th
from numba import prange
from torch import nn
from torch.nn import functional as F

from snake_gym.compiling import lean_kernel, threaded_kernel, threads_for
from snake_gym.constants import COLUMN_STEP, ROW_STEP
from snake_gym.observations import in_head_frame, wall_distances

BOARD_PLANES = 7
_FOOD_RADIUS = 2
_TARGET_FEATURES = 6
_SCALARS = 2 * _TARGET_FEATURES + 7
HEADING_FEATURES = 4


class ViewLayout(NamedTuple):
    """The parts of the view, in order. All squares are read row by row, with the top row furthest ahead.

    1. blocked: walls and body (not the tail, which moves away) within ``radius``
    2. links: within ``link_radius``, which way the body runs, forwards and then rightwards ("board" only)
    3. the food, within 2 cells
    4. the whole body, averaged over ``blocks`` x ``blocks`` squares of side ``pool``
    5. offsets of food and tail, distances to the walls, length, and the parity of two of those distances
    6. the heading, one-hot
    """

    height: int
    width: int
    radius: int
    link_radius: int  # -1: no links.
    pool: int
    blocks: int
    parity: bool

    @property
    def size(self) -> int:
        links = 2 * max(2 * self.link_radius + 1, 0) ** 2
        squares = (2 * self.radius + 1) ** 2 + links + (2 * _FOOD_RADIUS + 1) ** 2 + self.blocks**2
        return squares + _SCALARS + HEADING_FEATURES


@lean_kernel
def _last_lit(plane: np.ndarray) -> int:
    """The index of the last lit cell, or -1. A maximum vectorises, where a search would not."""
    last = np.int16(0)
    for cell in range(len(plane)):
        last = max(last, np.int16(np.int16(cell + 1) * np.int16(plane[cell] != 0)))
    return int(last) - 1


@lean_kernel
def _read_links(planes: np.ndarray, links: np.ndarray) -> None:
    """1 + the direction in which the snake left each cell, or 0. "planes" has no directions, and gives 1."""
    if len(planes) == BOARD_PLANES:
        up, right, down, left = planes[3], planes[4], planes[5], planes[6]
        for cell in range(len(links)):
            links[cell] = np.uint8(up[cell] + 2 * right[cell] + 3 * down[cell] + 4 * left[cell]) & 7
    else:
        head, body = planes[0], planes[1]
        for cell in range(len(links)):
            links[cell] = (head[cell] | body[cell]) & 1


@lean_kernel
def _describe_target(forward: int, sideways: int, scale: float, out: np.ndarray) -> None:
    out[0], out[1] = forward * scale, sideways * scale
    out[2], out[3] = min(max(forward, -1), 1), min(max(sideways, -1), 1)
    out[4], out[5] = min(max(forward, -4), 4) / 4, min(max(sideways, -4), 4) / 4


@lean_kernel
def _pool_body(
    layout: ViewLayout, links: np.ndarray, row: int, column: int, heading: int, sums: np.ndarray, out: np.ndarray
) -> int:
    """Fill in the pooled squares, and return the snake's length."""
    height, width, pool, blocks = layout.height, layout.width, layout.pool, layout.blocks
    half, reach = blocks // 2, blocks * pool // 2
    scale, length = np.float32(1 / pool**2), 0
    for block_row in range((reach - row) // pool, (reach - row + height - 1) // pool + 1):
        top = row - reach + block_row * pool
        for x in range(width):
            sums[x] = 0
        for y in range(max(top, 0), min(top + pool, height)):
            line = links[y * width :]
            for x in range(width):
                sums[x] += line[x] != 0
        for block_column in range((reach - column) // pool, (reach - column + width - 1) // pool + 1):
            left, count = column - reach + block_column * pool, 0
            for x in range(max(left, 0), min(left + pool, width)):
                count += sums[np.uint64(x)]
            length += count
            if blocks:
                forward, sideways = in_head_frame(heading, block_row - half, block_column - half)
                out[np.uint64((half - forward) * blocks + half + sideways)] = np.float32(count) * scale
    return length


@lean_kernel
def _view_one(layout: ViewLayout, planes: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    height, width, radius = layout.height, layout.width, layout.radius
    links, is_board = scratch[: height * width], len(planes) == BOARD_PLANES
    _read_links(planes, links)
    head, food = max(_last_lit(planes[0]), 0), _last_lit(planes[2])
    tail = _last_lit(planes[1]) if is_board else -1
    row, column = head // width, head % width
    if is_board:
        heading = (np.int64(links[head]) - 1) & 3
    else:
        horizontal, increasing = np.int64(planes[3, 0] != 0), np.int64(planes[4, 0] != 0)
        heading = horizontal + 2 * (horizontal ^ increasing)
    ahead, right, behind, left = wall_distances(height, width, row, column, heading)
    ahead_stride = ROW_STEP[heading] * width + COLUMN_STEP[heading]
    right_stride = COLUMN_STEP[heading] * width - ROW_STEP[heading]

    side = 2 * radius + 1
    rest = out[side * side :]
    for i in range(side * side):
        out[i] = 1
    for i in range(len(rest)):
        rest[i] = 0
    for forward in range(-min(behind, radius), min(ahead, radius) + 1):
        for sideways in range(-min(left, radius), min(right, radius) + 1):
            cell = head + forward * ahead_stride + sideways * right_stride
            blocked = (links[np.uint64(cell)] != 0) & (cell != tail)
            out[np.uint64((radius - forward) * side + radius + sideways)] = _AS_FLOAT[np.uint8(blocked)]

    near = layout.link_radius
    side = max(2 * near + 1, 0)
    forwards, rightwards = _LINK_FORWARD[heading], _LINK_FORWARD[(heading + 1) & 3]
    for forward in range(-min(behind, near), min(ahead, near) + 1):
        for sideways in range(-min(left, near), min(right, near) + 1):
            link = links[np.uint64(head + forward * ahead_stride + sideways * right_stride)]
            place = np.uint64((near - forward) * side + near + sideways)
            rest[place], rest[place + np.uint64(side * side)] = forwards[link], rightwards[link]
    food_square = rest[2 * side * side :]
    side = 2 * _FOOD_RADIUS + 1
    pooled = food_square[side * side :]
    scalars = pooled[layout.blocks**2 :]

    scale = 1 / max(height, width)
    if food >= 0:
        forward, sideways = in_head_frame(heading, food // width - row, food % width - column)
        _describe_target(forward, sideways, scale, scalars)
        if max(abs(forward), abs(sideways)) <= _FOOD_RADIUS:
            food_square[(_FOOD_RADIUS - forward) * side + _FOOD_RADIUS + sideways] = 1
    if tail >= 0:
        forward, sideways = in_head_frame(heading, tail // width - row, tail % width - column)
        _describe_target(forward, sideways, scale, scalars[_TARGET_FEATURES:])
    last = scalars[2 * _TARGET_FEATURES :]
    last[0], last[1], last[2], last[3] = ahead * scale, right * scale, behind * scale, left * scale
    last[4] = _pool_body(layout, links, row, column, heading, scratch[height * width :], pooled) / len(links)
    if layout.parity:
        last[5], last[6] = 2 * (ahead & 1) - 1, 2 * (right & 1) - 1
    last[7 + heading] = 1


_AS_FLOAT = np.array([0, 1], np.float32)
# [heading, link]: 1 if the link runs with that heading, -1 if against it.
_LINK_FORWARD = np.zeros((4, 8), np.float32)
_LINK_FORWARD[:, 1:5] = np.eye(4) - np.roll(np.eye(4), 2, axis=1)


@lean_kernel
def _view_range(
    layout: ViewLayout, boards: np.ndarray, scratch: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    for game in range(start, stop):
        _view_one(layout, boards[game], scratch, out[game])


@threaded_kernel
def _view_in_threads(sizes: np.ndarray, boards: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    for part in prange(len(scratch)):
        layout = ViewLayout(sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5], sizes[6] != 0)
        start, stop = len(out) * np.int64(part) // len(scratch), len(out) * np.int64(part + 1) // len(scratch)
        _view_range(layout, boards, scratch[part], out, start, stop)


def view_on_cpu(layout: ViewLayout, observations: th.Tensor) -> th.Tensor:
    boards = observations.detach().to(th.uint8).contiguous().flatten(2).numpy()
    out = th.empty(len(boards), layout.size, dtype=th.float32)
    threads = 1 if th.get_num_threads() == 1 else min(th.get_num_threads(), threads_for(out.nbytes))
    # Padded, so that no two threads write to one cache line.
    scratch = np.empty((threads, (layout.height + 1) * layout.width + 128), np.uint8)
    if threads > 1:
        _view_in_threads(np.array(layout), boards, scratch, out.numpy())
    else:
        _view_range(layout, boards, scratch[0], out.numpy(), 0, len(boards))
    return out


class TorchView(nn.Module):
    """The view as tensor operations, none of which waits for the device."""

    steps: th.Tensor
    link_forward: th.Tensor

    def __init__(self, layout: ViewLayout) -> None:
        super().__init__()
        self.layout = layout
        self.register_buffer("steps", th.tensor([ROW_STEP, COLUMN_STEP]).T, persistent=False)
        self.register_buffer("link_forward", th.tensor(_LINK_FORWARD), persistent=False)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        layout, planes = self.layout, observations.flatten(2).int()
        height, width, is_board = layout.height, layout.width, planes.shape[1] == BOARD_PLANES
        numbers = th.arange(1, height * width + 1, device=planes.device, dtype=th.int32)
        head, tail, food = ((planes[:, :3] * numbers).amax(dim=2, keepdim=True).long() - 1).unbind(1)
        head = head.clamp(min=0)  # Like the others: (batch, 1).
        if is_board:
            links = (planes[:, 3] + 2 * planes[:, 4] + 3 * planes[:, 5] + 4 * planes[:, 6]) & 7
            heading = (links.gather(1, head).long() - 1) & 3
        else:
            links, tail = planes[:, 0] | planes[:, 1], th.full_like(head, -1)
            heading = (planes[:, 3, :1] + 2 * (planes[:, 3, :1] ^ planes[:, 4, :1])).long()
        row, column = head // width, head % width
        ahead_row, ahead_column = self.steps[heading].unbind(2)

        def square(radius: int) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
            """For each place around the head: its cell, whether it is on the board, and its link."""
            span = th.arange(-radius, radius + 1, device=planes.device)
            forward, sideways = (axis.flatten() for axis in th.meshgrid(-span, span, indexing="ij"))
            rows = row + forward * ahead_row + sideways * ahead_column
            columns = column + forward * ahead_column - sideways * ahead_row
            inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
            cells = (rows * width + columns) * inside
            return cells, inside, links.gather(1, cells) * inside

        cells, inside, seen = square(layout.radius)
        parts = [~inside | ((seen != 0) & (cells != tail))]
        if layout.link_radius >= 0:
            seen = square(layout.link_radius)[2].long()
            parts += [self.link_forward[heading, seen], self.link_forward[(heading + 1) & 3, seen]]
        cells, inside, _ = square(_FOOD_RADIUS)
        parts.append(inside & (cells == food))
        if layout.blocks:
            side = layout.blocks * layout.pool
            body = (square(side // 2)[2] != 0).float().view(-1, 1, side, side)
            parts.append(F.avg_pool2d(body, layout.pool).flatten(1))

        for target in (food, tail):
            down, right = target // width - row, target % width - column
            offset = th.cat([down * ahead_row + right * ahead_column, down * ahead_column - right * ahead_row], 1)
            offset = offset * (target >= 0)
            parts += [offset / max(height, width), offset.sign(), offset.clamp(-4, 4) / 4]
        turns = th.arange(4, device=planes.device)
        walls = th.cat([row, width - 1 - column, height - 1 - row, column], 1).gather(1, (heading + turns) & 3)
        parts += [
            walls / max(height, width),
            (links != 0).sum(dim=1, keepdim=True) / (height * width),
            (2 * (walls[:, :2] & 1) - 1) * layout.parity,
            heading == turns,
        ]
        return th.cat([part.float() for part in parts], dim=1)
