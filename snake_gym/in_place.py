"""Observations kept in one array, of which a step redraws only the cells that it changed."""

import numpy as np
from numba import prange

from snake_gym.compiling import lean_kernel, run_threaded, share_of, threaded_kernel, threads_for
from snake_gym.game import NO_FOOD, Games, Snake
from snake_gym.observations import Encoder, encode_board, encode_planes, fill_heading_planes

# What the array shows of one game. Cells are numbered row by row.
_SHOWN = np.dtype(
    [
        ("steps", np.int64),
        ("head", np.uint16),
        ("tail", np.uint16),
        ("food", np.uint16),
        ("heading", np.uint8),
        ("tail_link", np.uint8),
    ],
    align=True,
)
_NOTHING = -2  # As a count of steps, no game is at this one or at the next.
_TOUCHED_BYTES = 8 * 64  # A move writes to about eight cache lines.


@lean_kernel
def _move_on_board(shown: Snake, snake: Snake, head: int, tail: int, size: int, out: np.ndarray) -> None:
    out[shown.head] = 0
    out[np.uint64(size + shown.tail)] = 0
    out[np.uint64(head)] = 1
    out[np.uint64(size + tail)] = 1
    # The tail goes first, since the head may have entered its cell.
    out[np.uint64((2 + shown.tail_link) * size + shown.tail)] = tail == shown.tail
    out[np.uint64((3 + shown.heading) * size + shown.head)] = 0
    out[np.uint64((3 + snake.heading) * size + shown.head)] = 1
    out[np.uint64((3 + snake.heading) * size + head)] = 1


@lean_kernel
def _move_on_planes(shown: Snake, snake: Snake, head: int, tail: int, size: int, out: np.ndarray) -> None:
    out[shown.head] = 0
    out[size + shown.head] = 1
    out[np.uint64(head)] = 1
    out[size + shown.tail] = tail == shown.tail
    if snake.heading != shown.heading:
        fill_heading_planes(snake, size, out)


@lean_kernel
def _redraw(
    is_board: bool, width: int, cells: np.ndarray, snakes: np.ndarray, shown: np.ndarray, out: np.ndarray
) -> None:
    size = cells.shape[1]
    for game in range(len(out)):
        snake = snakes[game]
        before = shown[game]
        planes = out[game]
        head = snake.head_row * width + snake.head_column
        tail = snake.tail_row * width + snake.tail_column
        food = head if snake.food_row == NO_FOOD else snake.food_row * width + snake.food_column
        is_one_step_on_at_most = 0 <= snake.steps - before.steps <= 1
        if not is_one_step_on_at_most:
            if is_board:
                encode_board(cells[game], width, snake, planes)
            else:
                encode_planes(cells[game], width, snake, planes)
        elif head != before.head:
            if is_board:
                _move_on_board(before, snake, head, tail, size, planes)
            else:
                _move_on_planes(before, snake, head, tail, size, planes)
            if head == before.food:
                planes[2 * size + head] = 0
                planes[2 * size + food] = food != head
        before.steps = snake.steps
        before.head = head
        before.tail = tail
        before.food = food
        before.heading = snake.heading
        before.tail_link = cells[game, np.uint64(tail)]


@threaded_kernel
def _redraw_in_threads(
    is_board: bool, width: int, cells: np.ndarray, snakes: np.ndarray, shown: np.ndarray, out: np.ndarray, threads: int
) -> None:
    for part in prange(threads):
        start, stop = share_of(len(out), part, threads)
        _redraw(is_board, width, cells[start:stop], snakes[start:stop], shown[start:stop], out[start:stop])


class InPlaceObservations:
    """One batch's observations. Its owner reports each step, and each game that it changes in any other way."""

    def __init__(self, encoder: Encoder, count: int) -> None:
        self._encoder = encoder
        self._array = np.empty((count, *encoder.shape), np.uint8)
        # A caller's write would outlive the step, so callers get a view that refuses it.
        self._read_only = self._array.view()
        self._read_only.flags.writeable = False
        self._shown = np.zeros(count, _SHOWN)
        self._steps_behind = 0
        self._redraws = encoder.name in ("board", "planes")  # In the others, a move changes nearly everything.
        self.bytes_per_step = count * (min(encoder.nbytes, _TOUCHED_BYTES) if self._redraws else encoder.nbytes)
        self.forget()

    def forget(self, games: np.ndarray | slice = slice(None)) -> None:
        self._shown["steps"][games] = _NOTHING

    def note_step(self) -> None:
        self._steps_behind += 1

    def of(self, games: Games) -> np.ndarray:
        """The one read-only array, brought up to date."""
        if not self._redraws:
            self._encoder(games, self._array)
            return self._read_only
        if self._steps_behind > 1:
            self.forget()
        self._steps_behind = 0
        count, _, width = games.links.shape
        cells = games.links.reshape(count, -1)
        out = self._array.reshape(count, -1)
        arguments = self._encoder.name == "board", width, cells, games.snakes, self._shown, out
        threads = min(count, threads_for(self.bytes_per_step))
        if threads > 1:
            run_threaded(_redraw_in_threads, self.bytes_per_step, *arguments, threads)
        else:
            _redraw(*arguments)
        return self._read_only

    def __reduce__(self) -> tuple[type, tuple[Encoder, int]]:
        return type(self), (self._encoder, len(self._array))  # The picture can be drawn again.
