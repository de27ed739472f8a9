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
    key: direction
    for direction, keys in zip(Direction, (("up", "w"), ("right", "d"), ("down", "s"), ("left", "a")), strict=True)
    for key in keys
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


def play(env: SnakeEnv, solver: Solver | None, window: Window, speed: float, games: int | None) -> None:
    pygame = window.pygame
    turns: deque[int] = deque(maxlen=2)  # Two, so that a quick U-turn is not lost between moves.
    paused, due, finished, score, outcome = solver is None, 0.0, 0, 0, Outcome.PLAYING
    while games is None or finished < games:
        for event in pygame.event.get():
            key = pygame.key.name(event.key) if event.type == pygame.KEYDOWN else None
            if event.type == pygame.QUIT or key == "escape":
                return
            if key == "r":
                env.reset()
                turns.clear()
                paused, score, outcome = solver is None, 0, Outcome.PLAYING
            elif key == "space":
                paused = not paused
            elif key in _KEYS:
                turns.append(_KEYS[key])
                paused = False
        due = 0.0 if paused or outcome != Outcome.PLAYING else due + speed / _SCREEN_FPS
        while due >= 1 and outcome == Outcome.PLAYING:
            due -= 1
            heading = int(env.batch.games.snakes["heading"][0])
            info = env.step(solver.act() if solver else turns.popleft() if turns else heading)[4]
            score, outcome = info["score"], Outcome(info["outcome"])
            if outcome != Outcome.PLAYING:
                print(f"score {score}: {outcome.name.lower()}")
                finished += 1
        status = "press an arrow key" if paused else "" if outcome == Outcome.PLAYING else "R plays again"
        window.show(env.render(), f"Snake   score {score}   {status}", _SCREEN_FPS)
        if outcome != Outcome.PLAYING and games is not None:
            env.reset()
            paused, score, outcome = solver is None, 0, Outcome.PLAYING


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(argv)
    speed = (60 if options.solver else 8) if options.speed is None else options.speed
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
