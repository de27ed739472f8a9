"""SnakePolicy's view on devices other than the CPU. :mod:`sb3_rainbow.snake.view` defines it."""

from typing import NamedTuple

import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_rainbow.snake.view import BOARD_PLANES, FOOD_RADIUS, LINK_FORWARD, OFFSET_REACH, WALL_REACH, ViewLayout
from snake_gym.constants import COLUMN_STEP, ROW_STEP


class _Snake(NamedTuple):
    """What a batch of boards shows. Each but ``links`` has the shape (batch, 1)."""

    links: th.Tensor  # (batch, cells): 1 + the direction in which the snake left each cell, or 0.
    row: th.Tensor  # Of the head.
    column: th.Tensor
    heading: th.Tensor
    ahead_row: th.Tensor  # The heading as a step.
    ahead_column: th.Tensor
    tail: th.Tensor  # A cell, or -1.
    food: th.Tensor
    own_height: th.Tensor  # A game may have a smaller board, in the top left corner.
    own_width: th.Tensor


class _Square(NamedTuple):
    """The places around the head, row by row with the heading up."""

    cells: th.Tensor  # -2 outside the observation.
    within_walls: th.Tensor
    links: th.Tensor


class TorchView(nn.Module):
    """The view as tensor operations, none of which waits for the device."""

    steps: th.Tensor
    link_forward: th.Tensor

    def __init__(self, layout: ViewLayout) -> None:
        super().__init__()
        self.layout = layout
        self.register_buffer("steps", th.tensor([ROW_STEP, COLUMN_STEP]).T, persistent=False)
        self.register_buffer("link_forward", th.tensor(LINK_FORWARD), persistent=False)

    def forward(self, observations: th.Tensor, layout: ViewLayout | None = None) -> tuple[th.Tensor, th.Tensor]:
        """:param layout: for boards of another size than its own"""
        layout = layout or self.layout
        snake = self._find_snake(layout, observations.flatten(2).int())
        parts = [*self._squares(layout, snake), *self._scalars(layout, snake)]
        return th.cat([part.float() for part in parts], dim=1), snake.heading.squeeze(1)

    def _find_snake(self, layout: ViewLayout, planes: th.Tensor) -> _Snake:
        width = layout.width
        numbers = th.arange(1, layout.height * width + 1, device=planes.device, dtype=th.int32)

        def last_lit(plane: th.Tensor) -> th.Tensor:
            return (plane * numbers).amax(dim=1, keepdim=True).long() - 1

        # Beyond the walls of a smaller board, planes that exclude each other are both lit.
        is_board = planes.shape[1] == BOARD_PLANES
        if is_board:
            links = planes[:, 3] + 2 * planes[:, 4] + 3 * planes[:, 5] + 4 * planes[:, 6]
            links = links * (links <= 4)
            beyond = planes[:, 3] * planes[:, 4]
        else:
            links = (planes[:, 0] - planes[:, 1]).abs()
            beyond = planes[:, 0] * planes[:, 1]
        beyond = beyond * beyond[:, -1:]
        head = last_lit(planes[:, 0] * (links != 0)).clamp(min=0)
        if is_board:
            tail = last_lit(planes[:, 1] * (links != 0))
            heading = (links.gather(1, head).long() + 3) % 4
        else:
            tail = th.full_like(head, -1)
            horizontal = planes[:, 3, :1].long()
            increasing = planes[:, 4, :1].long()
            heading = horizontal + 2 * (horizontal - increasing).abs()
        row, column = head // width, head % width
        ahead_row, ahead_column = self.steps[heading].unbind(2)
        return _Snake(
            links=links,
            row=row,
            column=column,
            heading=heading,
            ahead_row=ahead_row,
            ahead_column=ahead_column,
            tail=tail,
            food=last_lit(planes[:, 2]),
            own_height=th.maximum(layout.height - beyond[:, width::width].sum(dim=1, keepdim=True), row + 1),
            own_width=th.maximum(width - beyond[:, 1:width].sum(dim=1, keepdim=True), column + 1),
        )

    def _squares(self, layout: ViewLayout, snake: _Snake) -> list[th.Tensor]:
        """Parts 1 to 4 of the layout."""
        near = _square(layout, snake, layout.radius)
        is_blocked = ~near.within_walls | (near.links != 0)
        parts = [is_blocked & (near.cells != snake.tail)]
        if layout.link_radius >= 0:
            links = _square(layout, snake, layout.link_radius).links.long()
            parts.append(self.link_forward[snake.heading, links])
            parts.append(self.link_forward[(snake.heading + 1) & 3, links])
        parts.append(_square(layout, snake, FOOD_RADIUS).cells == snake.food)
        if layout.blocks:
            span = layout.blocks * layout.pool
            body = (_square(layout, snake, span // 2).links != 0).float().view(-1, 1, span, span)
            parts.append(F.avg_pool2d(body, layout.pool).flatten(1))
        return parts

    def _scalars(self, layout: ViewLayout, snake: _Snake) -> list[th.Tensor]:
        """Parts 5 and 6 of the layout."""
        side = th.maximum(snake.own_height, snake.own_width)
        offset_reach = OFFSET_REACH if layout.any_size else side
        wall_reach = WALL_REACH if layout.any_size else side
        parts = []
        steps = []
        for target in (snake.food, snake.tail):
            down = target // layout.width - snake.row
            right = target % layout.width - snake.column
            forward = down * snake.ahead_row + right * snake.ahead_column
            sideways = down * snake.ahead_column - right * snake.ahead_row
            offset = th.cat([forward, sideways], dim=1) * (target >= 0)
            parts += [(offset / offset_reach).clamp(-1, 1), offset.sign(), offset.clamp(-4, 4) / 4]
            steps.append((offset.abs().sum(dim=1, keepdim=True) / (2 * OFFSET_REACH)).clamp(max=1))

        # Up, right, down and left; and then ahead, right, behind and left.
        by_direction = [snake.row, snake.own_width - 1 - snake.column, snake.own_height - 1 - snake.row, snake.column]
        turns = th.arange(4, device=side.device)
        walls = th.cat(by_direction, dim=1).gather(1, (snake.heading + turns) % 4)
        parities = (2 * (walls[:, :2] % 2) - 1) * int(layout.parity)
        length = (snake.links != 0).sum(dim=1, keepdim=True)
        area = snake.own_height * snake.own_width
        parts += [(walls / wall_reach).clamp(max=1), length / area, parities]
        if layout.any_size:
            free = (area - length).clamp(min=1)
            parts += [*steps, parities[:, :1] * parities[:, 1:], 4 / (3 + free), 16 / (16 + free), 16 / (16 + length)]
        return parts


def _square(layout: ViewLayout, snake: _Snake, radius: int) -> _Square:
    span = th.arange(-radius, radius + 1, device=snake.links.device)
    forward, sideways = (axis.flatten() for axis in th.meshgrid(-span, span, indexing="ij"))
    rows = snake.row + forward * snake.ahead_row + sideways * snake.ahead_column
    columns = snake.column + forward * snake.ahead_column - sideways * snake.ahead_row
    inside = (rows >= 0) & (rows < layout.height) & (columns >= 0) & (columns < layout.width)
    cells = (rows * layout.width + columns) * inside
    within_walls = inside & (rows < snake.own_height) & (columns < snake.own_width)
    return _Square(th.where(inside, cells, -2), within_walls, snake.links.gather(1, cells) * inside)
