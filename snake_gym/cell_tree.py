"""The cell-tree solver, after the method that Twan van Laarhoven describes at github.com/twanvl/snake.

The board is cut into 2x2 blocks, and the snake keeps to the lanes of :mod:`snake_gym.lanes`. From each
cell, one lane circles the cell's own block and the other leaves it. The snake leaves only for an empty
block, or back the way that it first came in. So the blocks that it touches form a tree, and a walk
round any spanning tree that extends this one is a cycle through every cell.

Shortest paths alone leave pockets that the head cannot reach until the tail has passed, and food that
falls there is costly. So the snake first fills any pocket that its path would seal off.
"""

from typing import NamedTuple

import numpy as np

from snake_gym.compiling import kernel, lean_kernel
from snake_gym.constants import COLUMN_STEP, ROW_STEP
from snake_gym.game import Games, Snake, is_open, on_board
from snake_gym.lanes import lane_exits

_UNVISITED = -1
_ROOT = -2
_OFF_BOARD = -1
_UNREACHED = -1


class _Board(NamedTuple):
    """Tables by cell number, ``row * width + column``."""

    block: np.ndarray
    exits: np.ndarray  # (cells, 2) the cells that the two lanes lead to


class _Search(NamedTuple):
    parents: np.ndarray  # Per block: the block from which the snake first entered it.
    occupied: np.ndarray
    previous: np.ndarray  # The cell before this one on its shortest path.
    order: np.ndarray  # The cells reached, nearest first.


@kernel
def _make_board(links: np.ndarray) -> _Board:
    width = links.shape[1]
    board = _Board(np.empty(links.size, np.int32), np.full((links.size, 2), _OFF_BOARD, np.int32))
    for cell in range(links.size):
        row, column = divmod(cell, width)
        board.block[cell] = (row >> 1) * (width >> 1) + (column >> 1)
        vertical, horizontal = lane_exits(row, column)
        # The lane round the block comes first, so that of equally short paths the snake takes a tight one.
        around, away = (vertical, horizontal) if (row + column) % 2 == 0 else (horizontal, vertical)
        lanes = (around, away)
        for lane in range(2):
            next_row, next_column = row + ROW_STEP[lanes[lane]], column + COLUMN_STEP[lanes[lane]]
            if on_board(links, next_row, next_column):
                board.exits[cell, lane] = next_row * width + next_column
    return board


@kernel
def _make_search(cells: int) -> _Search:
    return _Search(
        np.empty(cells // 4, np.int32), np.empty(cells, np.bool_), np.empty(cells, np.int32), np.empty(cells, np.int32)
    )


@lean_kernel
def _explore(board: _Board, body: np.ndarray, search: _Search) -> int:
    """Breadth-first search from the head of ``body`` (tail first) by moves that keep the tree.

    :return: how many cells were reached
    """
    for block in range(len(search.parents)):
        search.parents[block] = _UNVISITED
    for cell in range(len(search.occupied)):
        search.occupied[cell] = False
        search.previous[cell] = _UNREACHED
    came_from = _ROOT
    for cell in body:
        if search.parents[board.block[cell]] == _UNVISITED:
            search.parents[board.block[cell]] = came_from
        came_from = board.block[cell]
        search.occupied[cell] = True

    search.order[0] = body[-1]
    taken = 0
    count = 1
    while taken < count:
        cell = search.order[taken]
        taken += 1
        for lane in range(2):
            target = board.exits[cell, lane]
            if target == _OFF_BOARD or search.occupied[target] or search.previous[target] != _UNREACHED:
                continue
            here, there = board.block[cell], board.block[target]
            keeps_the_tree = there == here or there == search.parents[here] or search.parents[there] == _UNVISITED
            if keeps_the_tree:
                search.previous[target] = cell
                search.order[count] = target
                count += 1
    return count


@lean_kernel
def _extend_to(goal: int, search: _Search, trail: np.ndarray, length: int) -> int:
    """Append the path to ``goal`` to the body in ``trail[:length]``, and return the path's length."""
    moves = 0
    cell = goal
    while cell != trail[length - 1]:
        moves = moves + 1
        cell = search.previous[cell]
    cell = goal
    for move in range(moves - 1, -1, -1):
        trail[length + move] = cell
        cell = search.previous[cell]
    return moves


@lean_kernel
def _next_cell(board: _Board, snake: Snake, food: int, trail: np.ndarray, now: _Search, later: _Search) -> int:
    length = snake.length
    reached = _explore(board, trail[:length], now)
    if reached == 1:
        return _OFF_BOARD
    if now.previous[food] == _UNREACHED:
        return now.order[1]
    moves = _extend_to(food, now, trail, length)
    if snake.hunger < len(board.block):  # After a lap's worth of detours, the food comes first.
        _explore(board, trail[moves - 1 : length + moves], later)
        for cell in now.order[1:reached]:
            would_be_sealed_off = not later.occupied[cell] and later.previous[cell] == _UNREACHED
            if would_be_sealed_off:
                _extend_to(cell, now, trail, length)
                break
    return trail[length]


@kernel
def cell_tree_directions(games: Games) -> np.ndarray:
    directions = np.zeros(len(games.snakes), np.int64)
    width = games.links.shape[2]
    cells = games.links[0].size
    board = _make_board(games.links[0])
    now = _make_search(cells)
    later = _make_search(cells)
    trail = np.empty(cells, np.int32)
    for game in range(len(directions)):
        links, snake = games.links[game], games.snakes[game]
        if snake.over:
            continue
        row, column = np.int64(snake.tail_row), np.int64(snake.tail_column)
        for along in range(snake.length):
            trail[along] = row * width + column
            direction = links[row, column] - 1
            row, column = row + ROW_STEP[direction], column + COLUMN_STEP[direction]
        target = _next_cell(board, snake, snake.food_row * width + snake.food_column, trail, now, later)
        # With no target, the head is right behind the tail, or the snake is new and lies against the lanes.
        directions[game] = snake.heading
        for direction in lane_exits(snake.head_row, snake.head_column):
            cell = trail[snake.length - 1] + ROW_STEP[direction] * width + COLUMN_STEP[direction]
            if is_open(links, snake, direction) and target in (cell, _OFF_BOARD):
                directions[game] = direction
    return directions
