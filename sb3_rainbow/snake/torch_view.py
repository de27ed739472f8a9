"""SnakePolicy's view on devices other than the CPU. :mod:`sb3_rainbow.snake.view` defines it."""

import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_rainbow.snake.view import BOARD_PLANES, FOOD_RADIUS, LINK_FORWARD, ViewLayout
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

    def forward(self, observations: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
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
        cells, inside, _ = square(FOOD_RADIUS)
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
        ]
        return th.cat([part.float() for part in parts], dim=1), heading.squeeze(1)
