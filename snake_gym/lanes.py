"""Keep-right lanes: a one-way system on boards with even sides.

Even columns run down, odd columns up, even rows left and odd rows right, so each cell has two exits.
The two cells that feed a crossing share its two exits, and so the body can block only one of them:
a snake that lies wholly in lane always has a move in lane.
"""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from snake_gym.batch import GameBatch
from snake_gym.compiling import lean_kernel
from snake_gym.constants import Direction
from snake_gym.game import Games, direction_of
from snake_gym.snapshots import Snapshot

_UP, _RIGHT, _DOWN, _LEFT = (int(direction) for direction in Direction)


def batch_of(env: Any) -> GameBatch:
    """The games under a single or native vector Snake env, wrapped or not."""
    batch = getattr(getattr(env, "unwrapped", None), "batch", None)
    if not isinstance(batch, GameBatch):
        raise TypeError(f"{env!r} is not a Snake env: use gym.make or gym.make_vec on a Snake id.")
    return batch


def require_even_sides(batch: GameBatch, user: str) -> None:
    height, width = batch.config.height, batch.config.width
    if height % 2 or width % 2:
        raise ValueError(f"{user} cannot cover a {height}x{width} board: both sides must be even, not odd.")


@lean_kernel
def lane_exits(row: int, column: int) -> tuple[int, int]:
    """The vertical and the horizontal direction in which a cell may be left."""
    return (_UP if column & 1 else _DOWN), (_RIGHT if row & 1 else _LEFT)


@lean_kernel
def _note_lanes(games: Games, allowed: np.ndarray, absolute: bool) -> None:
    for game in range(len(allowed)):
        snake = games.snakes[game]
        exits = lane_exits(snake.head_row, snake.head_column)
        for action in range(allowed.shape[1]):
            direction = direction_of(action, snake.heading, absolute)
            allowed[game, action] = snake.over or direction == exits[0] or direction == exits[1]


class LaneShaping(VectorWrapper):
    """Training-time reward shaping: take ``penalty`` off each move that goes against the lanes.

    It changes rewards alone. Observations, scores and the moves on offer stay as they are.
    """

    def __init__(self, env: VectorEnv, penalty: float = 1.0) -> None:
        super().__init__(env)
        require_even_sides(batch_of(env), "Lane shaping")
        if not 0 <= penalty < np.inf:
            raise ValueError(f"penalty={penalty!r} is not allowed: use a finite number of at least 0.")
        self.penalty = penalty
        self.fresh_observations = getattr(env, "fresh_observations", False)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        batch = batch_of(self.env)
        allowed = np.empty((batch.count, batch.action_space.n), bool)
        _note_lanes(batch.games, allowed, batch.rules.absolute_actions)
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        strayed = ~allowed[np.arange(batch.count), actions]
        return observations, rewards - self.penalty * strayed, terminated, truncated, info

    def get_state(self) -> Snapshot:
        return batch_of(self.env).get_state()

    def set_state(self, snapshot: Snapshot) -> None:
        batch_of(self.env).set_state(snapshot)
