"""``python -m snake_gym``: play by keyboard, or watch a solver."""

import argparse
from collections import deque
from collections.abc import Sequence

from gymnasium.error import DependencyNotInstalled

from snake_gym.constants import Direction, Outcome
from snake_gym.env import SnakeEnv
from snake_gym.solvers import SOLVERS, Solver
from snake_gym.viewer import Window

_KEYS = {
    **dict.fromkeys(("up", "w"), Direction.UP),
    **dict.fromkeys(("right", "d"), Direction.RIGHT),
    **dict.fromkeys(("down", "s"), Direction.DOWN),
    **dict.fromkeys(("left", "a"), Direction.LEFT),
}
_SCREEN_FPS = 60


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m snake_gym",
        description="Play Snake: arrows or WASD steer, space pauses, R restarts, Esc quits.",
    )
    parser.add_argument("--solver", choices=SOLVERS, help="watch this solver play")
    parser.add_argument("--height", type=int, default=20)
    parser.add_argument("--width", type=int, default=20)
    parser.add_argument("--speed", type=float, help="moves a second (default: 8, or 60 for a solver)")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--games", type=int, help="quit after this many games")
    return parser


class _Session:
    """Games in a window, steered by the keyboard or by a solver."""

    def __init__(self, env: SnakeEnv, solver: Solver | None) -> None:
        self._env = env
        self._solver = solver
        self._turns: deque[int] = deque(maxlen=2)  # Two, so that a quick U-turn is not lost between moves.
        self._moves_due = 0.0
        self._is_paused = solver is None
        self.score = 0
        self.outcome = Outcome.PLAYING

    @property
    def is_over(self) -> bool:
        return self.outcome != Outcome.PLAYING

    @property
    def status(self) -> str:
        if self._is_paused:
            return "press an arrow key"
        return "R plays again" if self.is_over else ""

    def restart(self) -> None:
        self._env.reset()
        self._turns.clear()
        self._is_paused = self._solver is None
        self.score = 0
        self.outcome = Outcome.PLAYING

    def press(self, key: str | None) -> None:
        if key == "r":
            self.restart()
        elif key == "space":
            self._is_paused = not self._is_paused
        elif key in _KEYS:
            self._turns.append(_KEYS[key])
            self._is_paused = False

    def advance(self, moves: float) -> bool:
        """Play one frame's share of moves, and return whether that ended the game."""
        if self._is_paused or self.is_over:
            self._moves_due = 0.0
            return False
        self._moves_due += moves
        while self._moves_due >= 1 and not self.is_over:
            self._moves_due -= 1
            *_, info = self._env.step(self._next_direction())
            self.score = info["score"]
            self.outcome = Outcome(info["outcome"])
        return self.is_over

    def _next_direction(self) -> int:
        if self._solver is not None:
            return self._solver.act()
        if self._turns:
            return self._turns.popleft()
        return int(self._env.batch.games.snakes["heading"][0])


def play(env: SnakeEnv, solver: Solver | None, window: Window, speed: float, games: int | None) -> None:
    pygame = window.pygame
    session = _Session(env, solver)
    finished = 0
    while games is None or finished < games:
        for event in pygame.event.get():
            key = pygame.key.name(event.key) if event.type == pygame.KEYDOWN else None
            if event.type == pygame.QUIT or key == "escape":
                return
            session.press(key)
        if session.advance(speed / _SCREEN_FPS):
            print(f"score {session.score}: {session.outcome.name.lower()}")
            finished += 1
        window.show(env.render(), f"Snake   score {session.score}   {session.status}", _SCREEN_FPS)
        if session.is_over and games is not None:
            session.restart()


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(argv)
    default_speed = 60 if options.solver else 8
    speed = default_speed if options.speed is None else options.speed
    if not 0 < speed < float("inf"):
        parser.error(f"--speed {speed} is not allowed: use a number above 0.")
    try:
        env = SnakeEnv("rgb_array", height=options.height, width=options.width, actions="absolute")
        env.reset(seed=options.seed)
        solver = SOLVERS[options.solver](env, options.seed) if options.solver else None
        window = Window()
    except (ValueError, DependencyNotInstalled) as error:
        parser.error(str(error))
    try:
        play(env, solver, window, speed, options.games)
    finally:
        window.close()


if __name__ == "__main__":
    main()
