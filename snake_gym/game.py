"""The state and rules of Snake, as numba kernels.

numba checks no bounds, so these trust their arguments: :mod:`snake_gym.batch` validates first.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import prange

from snake_gym import constants
from snake_gym.compiling import lean_kernel, share_of, threaded_kernel
from snake_gym.constants import START_LENGTH, Outcome

# As arrays, since numba indexes a tuple by a jump, which the CPU mispredicts.
ROW_STEP, COLUMN_STEP = np.array(constants.ROW_STEP), np.array(constants.COLUMN_STEP)
EMPTY = 0
NO_FOOD = -1
PLAYING, WALL, BODY, WON, STARVED = (int(outcome) for outcome in Outcome)

SNAKE = np.dtype(
    [
        ("stream", np.uint64),  # The game's own random stream.
        ("steps", np.int64),
        ("hunger", np.int64),  # Steps since the last food.
        ("head_row", np.int16),
        ("head_column", np.int16),
        ("tail_row", np.int16),
        ("tail_column", np.int16),
        ("food_row", np.int16),
        ("food_column", np.int16),
        ("length", np.int16),
        ("score", np.int16),
        ("heading", np.int8),
        ("outcome", np.int8),
        ("over", np.bool_),  # Terminated or truncated, and not yet reset.
        ("height", np.uint8),  # The game's own board, which is the top left corner of its links.
        ("width", np.uint8),
        ("next_height", np.uint8),  # The board of its next start.
        ("next_width", np.uint8),
    ],
    align=True,
)
Snake = Any  # One record of SNAKE. Kernels get it by reference.


class Games(NamedTuple):
    """A batch of games.

    ``links[game, row, column]`` is EMPTY, or 1 + the direction in which the snake left that cell (for
    the head, its heading). The tail follows the links, so a move costs the same at any length.
    """

    links: np.ndarray  # (games, height, width) uint8
    snakes: np.ndarray  # (games,) SNAKE


def empty_games(count: int, height: int, width: int) -> Games:
    """Games that have not started, each on the whole board."""
    snakes = np.zeros(count, SNAKE)
    snakes["height"] = snakes["next_height"] = height
    snakes["width"] = snakes["next_width"] = width
    return Games(np.zeros((count, height, width), np.uint8), snakes)


class Results(NamedTuple):
    """What one step gave each game."""

    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    scores: np.ndarray
    outcomes: np.ndarray


class Rules(NamedTuple):
    """The arguments of :class:`~snake_gym.config.SnakeConfig` that a step needs, in types that kernels take."""

    absolute_actions: bool
    starvation_steps: int  # 0: twice the game's cells.
    starvation_kills: bool
    max_episode_steps: int  # 0: no limit.
    food_reward: float
    death_reward: float
    step_reward: float
    win_reward: float


@lean_kernel
def scramble(bits: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@lean_kernel
def random_below(snake: Snake, bound: int) -> np.int64:
    snake.stream += np.uint64(0x9E3779B97F4A7C15)
    return np.int64(scramble(snake.stream) % np.uint64(bound))


@lean_kernel
def seed_games(games: Games, seeds: np.ndarray, chosen: np.ndarray) -> None:
    for game in range(len(seeds)):
        if chosen[game]:
            games.snakes[game].stream = scramble(seeds[game])


@lean_kernel
def cells_of(snake: Snake) -> np.int64:
    return np.int64(snake.height) * np.int64(snake.width)


@lean_kernel
def _starvation_limit(snake: Snake, rules: Rules) -> np.int64:
    return np.int64(rules.starvation_steps) if rules.starvation_steps else 2 * cells_of(snake)


@lean_kernel
def place_food(links: np.ndarray, snake: Snake) -> None:
    snake.food_row = snake.food_column = NO_FOOD
    # Redrawing until a free cell comes up is exactly uniform, however full the board.
    while snake.length < cells_of(snake):
        row, column = divmod(random_below(snake, cells_of(snake)), np.int64(snake.width))
        if links[row, column] == EMPTY:
            snake.food_row, snake.food_column = row, column
            return


@lean_kernel
def _clear(links: np.ndarray, snake: Snake) -> None:
    cells = links.flat
    for cell in range(links.size):
        cells[cell] = EMPTY
    snake.height, snake.width = snake.next_height, snake.next_width
    snake.steps = snake.hunger = snake.score = 0
    snake.outcome = PLAYING
    snake.over = False


@lean_kernel
def on_board(links: np.ndarray, row: int, column: int) -> bool:
    return (row >= 0) & (row < links.shape[0]) & (column >= 0) & (column < links.shape[1])


@lean_kernel
def within_walls(snake: Snake, row: int, column: int) -> bool:
    return (row >= 0) & (row < snake.height) & (column >= 0) & (column < snake.width)


@lean_kernel
def _start_anywhere(links: np.ndarray, snake: Snake) -> None:
    _clear(links, snake)
    while True:
        cell, heading = divmod(random_below(snake, 4 * cells_of(snake)), 4)
        row, column = divmod(cell, np.int64(snake.width))
        down, right = ROW_STEP[heading], COLUMN_STEP[heading]
        if within_walls(snake, row + START_LENGTH * down, column + START_LENGTH * right):
            break
    snake.tail_row, snake.tail_column = row, column
    for along in range(START_LENGTH):
        snake.head_row, snake.head_column = row + along * down, column + along * right
        links[snake.head_row, snake.head_column] = 1 + heading
    snake.heading = heading
    snake.length = START_LENGTH
    place_food(links, snake)


@lean_kernel
def reset_games(games: Games, chosen: np.ndarray) -> None:
    for game in range(len(chosen)):
        if chosen[game]:
            _start_anywhere(games.links[game], games.snakes[game])


@lean_kernel
def start_from(games: Games, game: int, body: np.ndarray, exits: np.ndarray, food: np.ndarray) -> None:
    """Lay out ``body`` (head first), whose cells the snake left in the directions ``exits``."""
    links, snake = games.links[game], games.snakes[game]
    _clear(links, snake)
    for along in range(len(body)):
        links[body[along, 0], body[along, 1]] = 1 + exits[along]
    snake.head_row, snake.head_column = body[0, 0], body[0, 1]
    snake.tail_row, snake.tail_column = body[-1, 0], body[-1, 1]
    snake.heading = exits[0]
    snake.length = len(body)
    snake.food_row, snake.food_column = food[0], food[1]
    if food[0] == NO_FOOD:
        place_food(links, snake)


@lean_kernel
def direction_of(action: int, heading: int, absolute: bool) -> int:
    if absolute:
        reverses = action == (heading + 2) & 3
        return heading if reverses else action
    return (heading + action - 1) & 3


@lean_kernel
def obstacle_at(links: np.ndarray, snake: Snake, row: int, column: int) -> int:
    """WALL, BODY or PLAYING: what the head would meet on entering a cell now."""
    if not within_walls(snake, row, column):
        return WALL
    if links[row, column] != EMPTY and (row != snake.tail_row or column != snake.tail_column):
        return BODY
    return PLAYING


@lean_kernel
def is_open(links: np.ndarray, snake: Snake, direction: int) -> bool:
    row, column = snake.head_row + ROW_STEP[direction], snake.head_column + COLUMN_STEP[direction]
    return obstacle_at(links, snake, row, column) == PLAYING


@lean_kernel
def _move(links: np.ndarray, snake: Snake, direction: int, rules: Rules) -> float:
    """Play one move, set the outcome, and return the reward beyond ``step_reward``."""
    row, column = snake.head_row + ROW_STEP[direction], snake.head_column + COLUMN_STEP[direction]
    snake.outcome = obstacle_at(links, snake, row, column)
    if snake.outcome != PLAYING:
        return rules.death_reward

    eats = (row == snake.food_row) & (column == snake.food_column)
    if not eats:
        tail_exit = links[snake.tail_row, snake.tail_column] - 1
        links[snake.tail_row, snake.tail_column] = EMPTY
        snake.tail_row += ROW_STEP[tail_exit]
        snake.tail_column += COLUMN_STEP[tail_exit]
    links[snake.head_row, snake.head_column] = links[row, column] = 1 + direction
    snake.head_row, snake.head_column = row, column
    snake.heading = direction

    if eats:
        snake.length += 1
        snake.score += 1
        snake.hunger = 0
        place_food(links, snake)
        if snake.length == cells_of(snake):
            snake.outcome = WON
            return rules.food_reward + rules.win_reward
        return rules.food_reward
    snake.hunger += 1
    if snake.hunger >= _starvation_limit(snake, rules):
        snake.outcome = STARVED
        if rules.starvation_kills:
            return rules.death_reward
    return 0.0


@lean_kernel
def first_out_of_range(actions: np.ndarray, action_count: int) -> int:
    """The first game whose action does not exist, or -1."""
    for game in range(len(actions)):
        if not 0 <= actions[game] < action_count:
            return game
    return -1


@lean_kernel
def _step_range(games: Games, rules: Rules, actions: np.ndarray, out: Results, start: int, stop: int) -> None:
    for game in range(start, stop):
        links, snake = games.links[game], games.snakes[game]
        reward = 0.0
        terminated = False
        truncated = False
        if snake.over:
            _start_anywhere(links, snake)
        else:
            direction = direction_of(actions[game], snake.heading, rules.absolute_actions)
            reward = rules.step_reward + _move(links, snake, direction, rules)
            snake.steps += 1
            timed_out = snake.outcome == STARVED and not rules.starvation_kills
            at_time_limit = 0 < rules.max_episode_steps <= snake.steps
            terminated = snake.outcome != PLAYING and not timed_out
            truncated = timed_out or at_time_limit
            snake.over = terminated or truncated
        out.rewards[game] = reward
        out.terminated[game] = terminated
        out.truncated[game] = truncated
        # Copied here, since reading them later would pull every game out of its own core's cache.
        out.scores[game] = snake.score
        out.outcomes[game] = snake.outcome


# These two take plain tuples, whose types numba recognises several microseconds sooner than named ones.
@lean_kernel
def step_games(games: Any, rules: Any, actions: np.ndarray, out: Any) -> None:
    """Advance every game. One that is over spends the step on its reset."""
    _step_range(Games(*games), Rules(*rules), actions, Results(*out), 0, len(actions))


@threaded_kernel
def step_games_in_threads(games: Any, rules: Any, actions: np.ndarray, out: Any, threads: int) -> None:
    for part in prange(threads):
        start, stop = share_of(len(actions), part, threads)
        _step_range(Games(*games), Rules(*rules), actions, Results(*out), start, stop)


@lean_kernel
def mask_actions(games: Games, rules: Rules, masks: np.ndarray) -> None:
    for game in range(len(masks)):
        links, snake = games.links[game], games.snakes[game]
        must_eat = rules.starvation_kills and snake.hunger + 1 >= _starvation_limit(snake, rules)
        can_survive = False
        for action in range(masks.shape[1]):
            direction = direction_of(action, snake.heading, rules.absolute_actions)
            eats = (
                snake.head_row + ROW_STEP[direction] == snake.food_row
                and snake.head_column + COLUMN_STEP[direction] == snake.food_column
            )
            masks[game, action] = is_open(links, snake, direction) and (eats or not must_eat)
            can_survive |= masks[game, action]
        if not can_survive:
            for action in range(masks.shape[1]):
                masks[game, action] = True
