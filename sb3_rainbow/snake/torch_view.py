"""SnakePolicy's view on devices other than the CPU. :mod:`sb3_rainbow.snake.view` defines it."""

import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_rainbow.snake.view import BOARD_PLANES, FOOD_RADIUS, LINK_FORWARD, OFFSET_REACH, WALL_REACH, ViewLayout
from snake_gym.constants import COLUMN_STEP, ROW_STEP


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
        layout, planes = layout or self.layout, observations.flatten(2).int()
        width, is_board = layout.width, planes.shape[1] == BOARD_PLANES
        numbers = th.arange(1, layout.height * width + 1, device=planes.device, dtype=th.int32)

        def last_lit(plane: th.Tensor) -> th.Tensor:
            return (plane * numbers).amax(dim=1, keepdim=True).long() - 1  # Like all single numbers here: (batch, 1).

        if is_board:
            links = planes[:, 3] + 2 * planes[:, 4] + 3 * planes[:, 5] + 4 * planes[:, 6]
            links, beyond = links * (links <= 4), planes[:, 3] * planes[:, 4]
        else:
            links, beyond = (planes[:, 0] - planes[:, 1]).abs(), planes[:, 0] * planes[:, 1]
        head, food = last_lit(planes[:, 0] * (links != 0)).clamp(min=0), last_lit(planes[:, 2])
        if is_board:
            tail, heading = last_lit(planes[:, 1] * (links != 0)), (links.gather(1, head).long() + 3) % 4
        else:
            horizontal, increasing = planes[:, 3, :1].long(), planes[:, 4, :1].long()
            tail, heading = th.full_like(head, -1), horizontal + 2 * (horizontal - increasing).abs()
        row, column, beyond = head // width, head % width, beyond * beyond[:, -1:]
        own_height = th.maximum(layout.height - beyond[:, width::width].sum(dim=1, keepdim=True), row + 1)
        own_width = th.maximum(width - beyond[:, 1:width].sum(dim=1, keepdim=True), column + 1)
        ahead_row, ahead_column = self.steps[heading].unbind(2)

        def square(radius: int) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
            """For each place around the head: its cell or -2, whether it is within the walls, and its link."""
            span = th.arange(-radius, radius + 1, device=planes.device)
            forward, sideways = (axis.flatten() for axis in th.meshgrid(-span, span, indexing="ij"))
            rows = row + forward * ahead_row + sideways * ahead_column
            columns = column + forward * ahead_column - sideways * ahead_row
            inside = (rows >= 0) & (rows < layout.height) & (columns >= 0) & (columns < width)
            cells = (rows * width + columns) * inside
            within_walls = inside & (rows < own_height) & (columns < own_width)
            return th.where(inside, cells, -2), within_walls, links.gather(1, cells) * inside

        cells, inside, seen = square(layout.radius)
        parts = [(~inside | (seen != 0)) & (cells != tail)]
        if layout.link_radius >= 0:
            seen = square(layout.link_radius)[2].long()
            parts += [self.link_forward[heading, seen], self.link_forward[(heading + 1) & 3, seen]]
        parts.append(square(FOOD_RADIUS)[0] == food)
        if layout.blocks:
            span = layout.blocks * layout.pool
            body = (square(span // 2)[2] != 0).float().view(-1, 1, span, span)
            parts.append(F.avg_pool2d(body, layout.pool).flatten(1))

        side, steps = th.maximum(own_height, own_width), []
        offset_reach, wall_reach = (OFFSET_REACH, WALL_REACH) if layout.any_size else (side, side)
        for target in (food, tail):
            down, right = target // width - row, target % width - column
            offset = th.cat([down * ahead_row + right * ahead_column, down * ahead_column - right * ahead_row], 1)
            offset = offset * (target >= 0)
            parts += [(offset / offset_reach).clamp(-1, 1), offset.sign(), offset.clamp(-4, 4) / 4]
            steps.append((offset.abs().sum(dim=1, keepdim=True) / (2 * OFFSET_REACH)).clamp(max=1))
        turns = th.arange(4, device=planes.device)
        walls = th.cat([row, own_width - 1 - column, own_height - 1 - row, column], 1).gather(1, (heading + turns) % 4)
        length, area = (links != 0).sum(dim=1, keepdim=True), own_height * own_width
        parities = (2 * (walls[:, :2] % 2) - 1) * int(layout.parity)
        parts += [(walls / wall_reach).clamp(max=1), length / area, parities]
        if layout.any_size:
            free = (area - length).clamp(min=1)
            parts += [*steps, parities[:, :1] * parities[:, 1:], 4 / (3 + free), 16 / (16 + free), 16 / (16 + length)]
        return th.cat([part.float() for part in parts], dim=1), heading.squeeze(1)
