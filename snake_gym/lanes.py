"""Keep-right lanes: a one-way system on boards with even sides.

Even columns run down, odd columns up, even rows left and odd rows right, so each cell has two exits.
The two cells that feed a crossing share its two exits, and so the body can block only one of them:
a snake that lies wholly in lane always has a move in lane.
"""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from snake_gym.batch import GameBatch, batch_of
from snake_gym.checks import number, whole_number
from snake_gym.compiling import lean_kernel
from snake_gym.constants import Direction
from snake_gym.game import COLUMN_STEP, EMPTY, ROW_STEP, Games, Snake, direction_of, is_open, within_walls
from snake_gym.wrappers import Step, TrainingWrapper

_UP, _RIGHT, _DOWN, _LEFT = (int(direction) for direction in Direction)


def require_even_sides(batch: GameBatch, user: str) -> None:
    height, width = batch.config.height, batch.config.width
    if height % 2 or width % 2:
        raise ValueError(f"{user} cannot cover a {height}x{width} board: both sides must be even, not odd.")


@lean_kernel
def lane_exits(row: int, column: int) -> tuple[int, int]:
    """The vertical and the horizontal direction in which a cell may be left."""
    return (_UP if column & 1 else _DOWN), (_RIGHT if row & 1 else _LEFT)


def moved_in_lane(games: Games) -> np.ndarray:
    """For each game, whether its last move kept to the right. One that did not kept to the left."""
    heads = games.snakes[["head_row", "head_column", "heading"]].tolist()
    return np.array([heading in lane_exits(row, column) for row, column, heading in heads])


@lean_kernel
def _is_empty_block(links: np.ndarray, snake: Snake, row: int, column: int) -> bool:
    """Whether the 2x2 block that holds this cell is on the board, and free."""
    top, left = row & ~1, column & ~1
    if not within_walls(snake, top, left) or not within_walls(snake, top + 1, left + 1):
        return False
    return (links[top, left] | links[top, left + 1] | links[top + 1, left] | links[top + 1, left + 1]) == EMPTY


@lean_kernel
def _untidy_exit(links: np.ndarray, snake: Snake) -> int:
    """The direction of the move in lane that would break up the free space, or -1."""
    row, column = np.int64(snake.head_row), np.int64(snake.head_column)
    vertical, horizontal = lane_exits(row, column)
    around, away = (vertical, horizontal) if (row + column) % 2 == 0 else (horizontal, vertical)
    next_row, next_column = row + ROW_STEP[away], column + COLUMN_STEP[away]
    down, right = ROW_STEP[around], COLUMN_STEP[around]  # Along the edge between the two blocks.
    if not within_walls(snake, next_row + down, next_column + right):
        return -1
    if not _is_empty_block(links, snake, next_row, next_column):
        # Only the way back is tidy: any other closes a ring of blocks.
        is_the_way_back = links[next_row + down, next_column + right] == 1 + ((away + 2) & 3)
        return -1 if is_the_way_back else away
    for side in (-2, 2):
        is_free_beside_head = _is_empty_block(links, snake, row + side * down, column + side * right)
        if is_free_beside_head and _is_empty_block(links, snake, next_row + side * down, next_column + side * right):
            return -1
    return around  # It would pass by a block that is hemmed in on both sides, and leave it as a pocket.


@lean_kernel
def _penalise_moves(games: Games, absolute: bool, penalties: tuple[float, float, float], out: np.ndarray) -> None:
    """Fill ``out``, of shape (games, actions), with what each move would cost."""
    lane_penalty, crash_penalty, pocket_penalty = penalties
    for game in range(len(out)):
        links, snake = games.links[game], games.snakes[game]
        exits = lane_exits(snake.head_row, snake.head_column)
        untidy = _untidy_exit(links, snake)
        for action in range(out.shape[1]):
            direction = direction_of(action, snake.heading, absolute)
            strays = direction != exits[0] and direction != exits[1]
            crashes = not is_open(links, snake, direction)
            penalty = lane_penalty * strays + crash_penalty * crashes + pocket_penalty * (direction == untidy)
            out[game, action] = 0.0 if snake.over else penalty


class LaneShaping(TrainingWrapper):
    """Training-time reward shaping. Observations, scores and the moves on offer stay as they are.

    :param penalty: taken off each move that goes against the lanes
    :param crash_penalty: taken off a move into the wall or the body, on top of the env's ``death_reward``
    :param phase_in_steps: the penalties grow from nothing over this many transitions. Charged in full from
        the start, they can teach a new agent to circle on the spot before it has learned to eat.
    :param pocket_penalty: taken off a move in lane that breaks up the free space. Food in a pocket costs a whole
        lap, so this makes for faster wins.
    """

    pocket_penalty = 0.0  # For pickles from before it existed.
    _carried = ("_steps",)

    def __init__(
        self,
        env: VectorEnv,
        penalty: float = 1.0,
        crash_penalty: float = 0.0,
        phase_in_steps: int = 0,
        pocket_penalty: float = 0.0,
    ) -> None:
        super().__init__(env)
        require_even_sides(batch_of(env), "Lane shaping")
        self.penalty = number("penalty", penalty, 0)
        self.crash_penalty = number("crash_penalty", crash_penalty, 0)
        self.pocket_penalty = number("pocket_penalty", pocket_penalty, 0)
        self.phase_in_steps = whole_number("phase_in_steps", phase_in_steps, 0)
        self._steps = 0

    def step(self, actions: Any) -> Step:
        batch = batch_of(self.env)
        share = self._steps / self.phase_in_steps if self._steps < self.phase_in_steps else 1.0
        penalties = share * self.penalty, share * self.crash_penalty, share * self.pocket_penalty
        by_action = np.empty((batch.count, batch.action_space.n))
        _penalise_moves(batch.games, batch.rules.absolute_actions, penalties, by_action)
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        self._steps += batch.count
        rewards = rewards - by_action[np.arange(batch.count), actions]
        return observations, rewards, terminated, truncated, info
