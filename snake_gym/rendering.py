"""Pictures of a game, as pixels or as text."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from snake_gym.batch import GameBatch
from snake_gym.constants import COLUMN_STEP, ROW_STEP, Direction, Outcome

_BOARD_PIXELS = 400
_OVERSAMPLING = 4
_WALL = (58, 66, 92)
_SQUARES = ((17, 20, 31), (22, 26, 39))
_HEAD = (255, 244, 196)
_DEAD_HEAD = (255, 96, 96)
_EYE = (17, 20, 31)
_FOOD = (244, 63, 84)
_LEAF = (96, 210, 110)
# From neck to tail. No red, so that the food stands out.
_BODY = np.array([(255, 214, 64), (120, 226, 88), (32, 205, 190), (62, 134, 245), (156, 96, 235)])

_LINES = {(0, 2): "│ ", (1, 3): "──", (0, 1): "╰─", (1, 2): "╭─", (2, 3): "╮ ", (0, 3): "╯ "}
_TAILS = ("╵ ", "╶─", "╷ ", "╴ ")
_HEADS = ("▲ ", "▶ ", "▼ ", "◀─")


class Scene(NamedTuple):
    """What there is to draw of one game."""

    height: int
    width: int
    body: np.ndarray  # (length, 2), head first
    exits: np.ndarray  # (length,) the direction in which the snake left each cell
    food: tuple[int, int] | None
    score: int
    outcome: Outcome
    frame: tuple[int, int]  # The env's board, of which a smaller game has the top left corner.

    @classmethod
    def of(cls, batch: GameBatch, index: int) -> Scene:
        position = batch.position(index)
        snake = batch.games.snakes[index]
        body = np.array(position["body"])
        exits = batch.games.links[index, body[:, 0], body[:, 1]].astype(np.int64) - 1
        size = (int(snake["height"]), int(snake["width"]))
        frame = (batch.config.height, batch.config.width)
        return cls(*size, body, exits, position["food"], int(snake["score"]), Outcome(snake["outcome"]), frame)

    @property
    def entries(self) -> np.ndarray:
        """For each cell, the side on which the next cell towards the tail lies. The tail repeats its exit."""
        return np.append((self.exits[1:] + 2) % 4, self.exits[-1])


def _cell_pixels(height: int, width: int) -> int:
    return min(40, max(6, _BOARD_PIXELS // max(height, width) // 2 * 2))


class _Sprites(NamedTuple):
    """Coverage from 0 to 1, each of shape (..., cell, cell, 1)."""

    segments: np.ndarray  # [exit, entry]
    heads: np.ndarray  # [heading]
    eyes: np.ndarray  # [heading]
    food: np.ndarray
    leaf: np.ndarray


@functools.cache
def _sprites(cell: int) -> _Sprites:
    size = cell * _OVERSAMPLING

    def coverage(discs: Sequence[tuple[float, float, float]], arms: Sequence[int] = ()) -> np.ndarray:
        image = Image.new("L", (size, size))
        draw = ImageDraw.Draw(image)
        middle = (size - 1) / 2
        for down, right, radius in discs:
            x = middle + right * size
            y = middle + down * size
            r = radius * size
            draw.ellipse((x - r, y - r, x + r, y + r), fill=255)
        for side in arms:
            y, x = middle + ROW_STEP[side] * size, middle + COLUMN_STEP[side] * size
            across, along = 0.3 * size * abs(ROW_STEP[side]), 0.3 * size * abs(COLUMN_STEP[side])
            draw.rectangle(
                (min(x, middle) - across, min(y, middle) - along, max(x, middle) + across, max(y, middle) + along),
                fill=255,
            )
        return np.asarray(image.reduce(_OVERSAMPLING), np.float32)[..., None] / 255

    def eyes(heading: int) -> np.ndarray:
        down, right = ROW_STEP[heading], COLUMN_STEP[heading]
        return coverage([(0.14 * down + side * right, 0.14 * right + side * down, 0.1) for side in (-0.2, 0.2)])

    return _Sprites(
        segments=np.array([[coverage([(0, 0, 0.3)], (a, b)) for b in Direction] for a in Direction]),
        heads=np.array([coverage([(0, 0, 0.48)], [(heading + 2) % 4]) for heading in Direction]),
        eyes=np.array([eyes(heading) for heading in Direction]),
        food=coverage([(0.06, 0, 0.38)]),
        leaf=coverage([(-0.34, 0.13, 0.13)]),
    )


@functools.cache
def _empty_board(height: int, width: int) -> np.ndarray:
    cell = _cell_pixels(height, width)
    squares = np.array(_SQUARES, np.uint8)[np.indices((height, width)).sum(axis=0) % 2]
    picture = np.full(((height + 1) * cell, (width + 1) * cell, 3), _WALL, np.uint8)
    picture[cell // 2 : -cell // 2, cell // 2 : -cell // 2] = squares.repeat(cell, 0).repeat(cell, 1)
    picture.flags.writeable = False
    return picture


def draw_picture(scene: Scene) -> np.ndarray:
    """An RGB image. The body is one connected tube whose colour runs from the neck to the tail."""
    picture = _empty_board(*scene.frame).copy()
    cell = _cell_pixels(*scene.frame)
    sprites = _sprites(cell)
    inside = picture[cell // 2 : -cell // 2, cell // 2 : -cell // 2]
    cells = inside.reshape(scene.frame[0], cell, -1, cell, 3).swapaxes(1, 2)  # A view of the picture.
    cells[scene.height :] = cells[:, scene.width :] = _WALL

    def paint(where: tuple, coverage: np.ndarray, colour: tuple | np.ndarray) -> None:
        cells[where] = (cells[where] * (1 - coverage) + np.asarray(colour, np.float32) * coverage).round()

    along = np.linspace(0, len(_BODY) - 1, len(scene.body) - 1)
    colours = np.stack([np.interp(along, range(len(_BODY)), channel) for channel in _BODY.T], axis=1)
    paint(tuple(scene.body[1:].T), sprites.segments[scene.exits[1:], scene.entries[1:]], colours[:, None, None])
    head = tuple(scene.body[0])
    crashed = scene.outcome in (Outcome.WALL, Outcome.BODY)
    paint(head, sprites.heads[scene.exits[0]], _DEAD_HEAD if crashed else _HEAD)
    paint(head, sprites.eyes[scene.exits[0]], _EYE)
    if scene.food is not None:
        paint(scene.food, sprites.food, _FOOD)
        paint(scene.food, sprites.leaf, _LEAF)
    return picture


def draw_text(scene: Scene) -> str:
    """Two characters a cell, in a frame, above the score."""
    cells = [["· "] * scene.width for _ in range(scene.height)]
    for (row, column), leaves, enters in zip(scene.body, scene.exits, scene.entries, strict=True):
        cells[row][column] = _LINES.get((min(leaves, enters), max(leaves, enters))) or _TAILS[leaves]
    cells[scene.body[0, 0]][scene.body[0, 1]] = _HEADS[scene.exits[0]]
    if scene.food is not None:
        cells[scene.food[0]][scene.food[1]] = "● "
    edge = "═" * (2 * scene.width + 1)
    rows = [f"║ {''.join(row)}║" for row in cells]
    return "\n".join([f"╔{edge}╗", *rows, f"╚{edge}╝", f"score {scene.score}, {scene.outcome.name.lower()}", ""])


def tile(frames: Sequence[np.ndarray]) -> np.ndarray:
    """Frames of one size, side by side in a near square that fits a screen."""
    columns = math.ceil(math.sqrt(len(frames)))
    padded = [*frames, *[np.zeros_like(frames[0])] * (-len(frames) % columns)]
    sheet = np.vstack([np.hstack(padded[start : start + columns]) for start in range(0, len(padded), columns)])
    return np.asarray(Image.fromarray(sheet).reduce(math.ceil(max(sheet.shape) / 900)))
