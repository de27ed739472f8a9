"""Keep-right lanes: a one-way system on boards with even sides.

Even columns run down, odd columns up, even rows left and odd rows right, so each cell has two exits.
The two cells that feed a crossing share its two exits, and so the body can block only one of them:
a snake that lies wholly in lane always has a move in lane.
"""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from snake_gym.batch import GameBatch, batch_of
from snake_gym.compiling import lean_kernel
from snake_gym.config import number, whole_number
from snake_gym.constants import Direction
from snake_gym.game import Games, direction_of, is_open
from snake_gym.wrappers import TrainingWrapper

_UP, _RIGHT, _DOWN, _LEFT = (int(direction) for direction in Direction)


def require_even_sides(batch: GameBatch, user: str) -> None:
    height, width = batch.config.height, batch.config.width
    if height % 2 or width % 2:
        raise ValueError(f"{user} cannot cover a {height}x{width} board: both sides must be even, not odd.")


@lean_kernel
def lane_exits(row: int, column: int) -> tuple[int, int]:
    """The vertical and the horizontal direction in which a cell may be left."""
    return (_UP if column & 1 else _DOWN), (_RIGHT if row & 1 else _LEFT)


@lean_kernel
def _price_moves(games: Games, absolute: bool, penalty: float, crash_penalty: float, charges: np.ndarray) -> None:
    for game in range(len(charges)):
        snake = games.snakes[game]
        exits = lane_exits(snake.head_row, snake.head_column)
        for action in range(charges.shape[1]):
            direction = direction_of(action, snake.heading, absolute)
            strays = direction != exits[0] and direction != exits[1]
            crashes = not is_open(games.links[game], snake, direction)
            charges[game, action] = 0.0 if snake.over else penalty * strays + crash_penalty * crashes


class LaneShaping(TrainingWrapper):
    """Training-time reward shaping. Observations, scores and the moves on offer stay as they are.

    :param penalty: taken off each move that goes against the lanes
    :param crash_penalty: taken off a move into the wall or the body, on top of the env's ``death_reward``
    :param phase_in_steps: the penalties grow from nothing over this many transitions. Charged in full from
        the start, they can teach a new agent to circle on the spot before it has learned to eat.
    """

    _carried = ("_steps",)

    def __init__(
        self, env: VectorEnv, penalty: float = 1.0, crash_penalty: float = 0.0, phase_in_steps: int = 0
    ) -> None:
        super().__init__(env)
        require_even_sides(batch_of(env), "Lane shaping")
        self.penalty, self.crash_penalty = number("penalty", penalty), number("crash_penalty", crash_penalty)
        self.phase_in_steps, self._steps = whole_number("phase_in_steps", phase_in_steps, 0), 0

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        batch = batch_of(self.env)
        charges = np.empty((batch.count, batch.action_space.n))
        share = self._steps / self.phase_in_steps if self._steps < self.phase_in_steps else 1.0
        _price_moves(
            batch.games, batch.rules.absolute_actions, share * self.penalty, share * self.crash_penalty, charges
        )
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        self._steps += batch.count
        return observations, rewards - charges[np.arange(batch.count), actions], terminated, truncated, info
