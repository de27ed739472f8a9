"""Names for the integers that the game uses."""

from enum import IntEnum


class Direction(IntEnum):
    """Headings, clockwise. These are also the absolute actions."""

    UP = 0
    RIGHT = 1
    DOWN = 2
    LEFT = 3


class Outcome(IntEnum):
    """The values of ``info["outcome"]``."""

    PLAYING = 0
    WALL = 1
    BODY = 2
    WON = 3
    STARVED = 4


# Indexed by Direction.
ROW_STEP = (-1, 0, 1, 0)
COLUMN_STEP = (0, 1, 0, -1)

START_LENGTH = 3
MIN_SIDE = 4
MAX_SIDE = 128
