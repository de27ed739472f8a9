"""Compiled players, as yardsticks for learned agents: ``SOLVERS[name](env).act()``.

They read the games' state, so they work with any observation and either action set.
"""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from snake_gym.batch import batch_of
from snake_gym.cell_tree import cell_tree_directions
from snake_gym.compiling import kernel, lean_kernel
from snake_gym.constants import COLUMN_STEP, ROW_STEP, Direction
from snake_gym.game import EMPTY, Games, Snake, is_open, on_board
from snake_gym.lanes import lane_exits, require_even_sides

_SETTLING_STEPS = 12


class Solver:
    """Chooses actions for the current games of a single or native vector Snake env.

    :param env: the env that it plays, kept as the attribute ``env``
    :param seed: for the solvers that draw at random
    """

    def __init__(self, env: Any, seed: int | None = None) -> None:
        self.env = env
        self._batch = batch_of(env)
        self._is_vector = isinstance(env, VectorEnv)
        self._rng = np.random.default_rng(seed)
        self._prepare(self._batch.config.height, self._batch.config.width)

    def _prepare(self, height: int, width: int) -> None:
        pass

    def _directions(self, games: Games) -> np.ndarray:
        raise NotImplementedError

    def act(self) -> Any:
        """An action for each game: an array for a vector env, and an int for a single one."""
        games = self._batch.games
        if (self._batch.sizes() != games.links.shape[1:]).any():
            raise ValueError("Solvers play only the env's whole board, but some of its games are on smaller ones.")
        actions = self._directions(games)
        if not self._batch.rules.absolute_actions:
            turns = (actions - games.snakes["heading"] + 1) % 4
            actions = np.where(turns == 3, 1, turns)  # Reversing goes straight on.
        return actions if self._is_vector else actions.item()


class RandomSolver(Solver):
    """Left, straight or right, with equal chances."""

    def _directions(self, games: Games) -> np.ndarray:
        return (games.snakes["heading"] + self._rng.integers(-1, 2, len(games.snakes))) % 4


@lean_kernel
def _any_open_direction(links: np.ndarray, snake: Snake) -> int:
    for turn in (0, 1, 3):
        if is_open(links, snake, (snake.heading + turn) & 3):
            return (snake.heading + turn) & 3
    return int(snake.heading)


@lean_kernel
def _first_step(links: np.ndarray, start: int, goal: int, seen: np.ndarray, queue: np.ndarray) -> int:
    """The direction in which a shortest path over free cells leaves ``start`` for ``goal``, or -1."""
    width = links.shape[1]
    for cell in range(links.size):
        seen[cell] = False
    queue[0] = goal
    seen[goal] = True
    taken = 0
    count = 1
    while taken < count:  # Backwards from the goal, so that no path needs retracing.
        here_row, here_column = divmod(queue[taken], width)
        taken += 1
        for direction in range(4):
            row, column = here_row - ROW_STEP[direction], here_column - COLUMN_STEP[direction]
            cell = row * width + column
            if not on_board(links, row, column) or seen[cell]:
                continue
            if cell == start:
                return direction
            if links[row, column] == EMPTY:
                seen[cell] = True
                queue[count] = cell
                count += 1
    return -1


@kernel
def _greedy_directions(games: Games) -> np.ndarray:
    directions = np.zeros(len(games.snakes), np.int64)
    width = games.links.shape[2]
    seen = np.empty(games.links[0].size, np.bool_)
    queue = np.empty(games.links[0].size, np.int64)
    for game in range(len(directions)):
        links, snake = games.links[game], games.snakes[game]
        if not snake.over:
            head = snake.head_row * width + snake.head_column
            food = snake.food_row * width + snake.food_column
            direction = _first_step(links, head, food, seen, queue)
            directions[game] = direction if direction >= 0 else _any_open_direction(links, snake)
    return directions


class GreedySolver(Solver):
    """The shortest free path to the food, with no thought for what follows."""

    def _directions(self, games: Games) -> np.ndarray:
        return _greedy_directions(games)


@lean_kernel
def _lies_on_plan(links: np.ndarray, snake: Snake, plan: np.ndarray) -> bool:
    strays = 0
    for row in range(links.shape[0]):
        for column in range(links.shape[1]):
            exit_bit = (1 << links[row, column]) >> 1  # 0 for an empty cell.
            strays += exit_bit & ~plan[row, column] != 0
    # The head's link is only its heading, which the next move replaces.
    head_strays = (1 << snake.heading) & ~plan[snake.head_row, snake.head_column] != 0
    return strays == head_strays


@kernel
def _keep_strays_alive(games: Games, directions: np.ndarray, plan: np.ndarray) -> np.ndarray:
    width = games.links.shape[2]
    seen = np.empty(games.links[0].size, np.bool_)
    queue = np.empty(games.links[0].size, np.int64)
    for game in range(len(directions)):
        links, snake = games.links[game], games.snakes[game]
        if snake.over or _lies_on_plan(links, snake, plan):
            continue
        tail = snake.tail_row * width + snake.tail_column
        food = snake.food_row * width + snake.food_column
        # A snake of up to 4 cannot block its own way onto the plan, so a new one puts off growing longer.
        fasting = snake.length == 4 and snake.steps < _SETTLING_STEPS
        planned = directions[game]
        best = 0
        for turn in range(4):
            direction = (planned + turn) & 3
            cell = (snake.head_row + ROW_STEP[direction]) * width + snake.head_column + COLUMN_STEP[direction]
            if is_open(links, snake, direction):
                has_way_out = cell == tail or _first_step(links, cell, tail, seen, queue) >= 0
                breaks_fast = fasting and cell == food
                merit = 1 + 2 * has_way_out + (not breaks_fast)
                if merit > best:
                    directions[game] = direction
                    best = merit
    return directions


class _PlannedSolver(Solver):
    """A solver that is safe once the snake lies on its plan. Until then, it keeps a way to the tail open."""

    _plan: np.ndarray  # Per cell, a bit for each direction that the plan may take.

    def _planned_directions(self, games: Games) -> np.ndarray:
        raise NotImplementedError

    def _directions(self, games: Games) -> np.ndarray:
        return _keep_strays_alive(games, self._planned_directions(games), self._plan)


def hamiltonian_cycle(height: int, width: int) -> np.ndarray:
    """The direction to take from each cell: back and forth along the rows, and home up column 0."""
    if height % 2 and width % 2:
        raise ValueError(f"No cycle can cover a {height}x{width} board: both sides are odd. Make one even.")
    if height % 2:
        return 3 - hamiltonian_cycle(width, height).T  # Transposing swaps up with left, right with down.
    cycle = np.empty((height, width), np.int64)
    cycle[0::2] = Direction.RIGHT
    cycle[1::2] = Direction.LEFT
    cycle[0::2, -1] = cycle[1:-1:2, 1] = Direction.DOWN
    cycle[1:, 0] = Direction.UP
    return cycle


@kernel
def _cycle_directions(games: Games, cycle: np.ndarray) -> np.ndarray:
    directions = np.zeros(len(games.snakes), np.int64)
    for game in range(len(directions)):
        links, snake = games.links[game], games.snakes[game]
        directions[game] = cycle[snake.head_row, snake.head_column]
        if is_open(links, snake, directions[game]):
            continue
        # A new snake can lie against the cycle. Step aside, to a cell from which it does not lead back.
        directions[game] = _any_open_direction(links, snake)
        for direction in range(4):
            row, column = snake.head_row + ROW_STEP[direction], snake.head_column + COLUMN_STEP[direction]
            if is_open(links, snake, direction) and cycle[row, column] != (direction + 2) & 3:
                directions[game] = direction
    return directions


class CycleSolver(_PlannedSolver):
    """One fixed cycle through every cell: sure, but slow."""

    def _prepare(self, height: int, width: int) -> None:
        self._cycle = np.ascontiguousarray(hamiltonian_cycle(height, width))
        self._plan = (1 << self._cycle).astype(np.uint8)

    def _planned_directions(self, games: Games) -> np.ndarray:
        return _cycle_directions(games, self._cycle)


class CellTreeSolver(_PlannedSolver):
    """The shortest path that leaves a full cycle open: see :mod:`snake_gym.cell_tree`."""

    def _prepare(self, height: int, width: int) -> None:
        require_even_sides(self._batch, "The cell-tree solver")
        exits = np.array([[lane_exits(row, column) for column in range(width)] for row in range(height)])
        self._plan = (1 << exits).sum(axis=2).astype(np.uint8)

    def _planned_directions(self, games: Games) -> np.ndarray:
        return cell_tree_directions(games)


SOLVERS: dict[str, type[Solver]] = {
    "random": RandomSolver,
    "greedy": GreedySolver,
    "cycle": CycleSolver,
    "cell_tree": CellTreeSolver,
}
