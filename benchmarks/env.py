"""Env steps a second, through the public API, with fresh arrays unless a name says otherwise."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

import gymnasium as gym
import numba
import numpy as np

from benchmarks.processes import peer
from benchmarks.timing import Timer, in_turns, timer
from snake_gym.observations import NAMES
from snake_gym.solvers import SOLVERS, hamiltonian_cycle

GAMES = 2048
PEERS = {
    "Jumanji": ("jumanji", "jumanji_steps"),
    "EnvPool (12x12)": ("envpool", "envpool_steps"),
    "gymnasium-snake-game": ("gymnasium-snake-game", "gymnasium_snake_game_steps"),
}
_FIRST_STEP = (
    "import gymnasium as gym, snake_gym; env = gym.make_vec('Snake-20x20-v0', 2048); env.reset(); "
    "env.step(env.action_space.sample())"
)


def random_play(games: int = GAMES, **arguments: object) -> Timer:
    env = gym.make_vec("Snake-20x20-v0", games, **arguments)
    env.reset(seed=0)
    actions = itertools.cycle(np.random.default_rng(0).integers(3, size=(64, games)))
    return timer(lambda: env.step(next(actions)), games)


def on_one_thread(stretch: Timer) -> Timer:
    def limited(seconds: float) -> float:
        threads = numba.get_num_threads()
        numba.set_num_threads(1)
        rate = stretch(seconds)
        numba.set_num_threads(threads)
        return rate

    return limited


def long_snakes(observation: str) -> Timer:
    """Snakes 300 long, spread around a cycle. Their moves are recorded first, so that no solver is timed."""
    cycle, cells = hamiltonian_cycle(20, 20), [(0, 0)]
    while len(cells) < 400:
        down, right = ((-1, 0), (0, 1), (1, 0), (0, -1))[cycle[cells[-1]]]
        cells.append((cells[-1][0] + down, cells[-1][1] + right))
    starts = [[cells[(game - back) % 400] for back in range(301)] for game in range(GAMES)]
    env = gym.make_vec("Snake-20x20-v0", GAMES, observation=observation)
    env.reset(seed=0, options={"positions": [{"body": start[:300], "food": start[300]} for start in starts]})
    snapshot, solver, moves = env.get_state(), SOLVERS["cycle"](env), []
    for _ in range(500):
        moves.append(solver.act())
        assert not env.step(moves[-1])[2].any()

    def replay(_: float) -> float:
        env.set_state(snapshot)
        started = time.perf_counter()
        for actions in moves:
            env.step(actions)
        return GAMES * len(moves) / (time.perf_counter() - started)

    return replay


def bare_copy(observation: str) -> Timer:
    return timer(gym.make_vec("Snake-20x20-v0", GAMES, observation=observation).reset(seed=0)[0].copy, GAMES)


def single_env() -> Timer:
    env, actions = gym.make("Snake-20x20-v0"), itertools.cycle(np.random.default_rng(0).integers(3, size=999).tolist())
    env.reset(seed=0)

    def call() -> None:
        if any(env.step(next(actions))[2:4]):
            env.reset()

    return timer(call)


def first_step_seconds() -> dict[str, float]:
    """From starting Python to the end of the first step."""
    with tempfile.TemporaryDirectory() as cache:

        def once() -> float:
            started = time.perf_counter()
            subprocess.run([sys.executable, "-c", _FIRST_STEP], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True)
            return time.perf_counter() - started

        return {"cold": once(), "cached": float(np.median([once() for _ in range(5)]))}


def fresh_and_in_place() -> dict[str, float | str]:
    timers = {}
    for side, (name, copy) in itertools.product((20, 64), (("fresh", True), ("in place", False))):
        timers[f"{side}x{side}, {name}"] = stretch = random_play(height=side, width=side, copy=copy)
        timers[f"{side}x{side}, {name}, one thread"] = on_one_thread(stretch)
    return in_turns(timers, 0.1, 7)


def measure() -> dict[str, object]:
    timers: dict[str, Timer | None] = {}
    for name in NAMES:
        timers[name] = random_play(observation=name)
        timers[f"{name}, one thread"] = on_one_thread(timers[name])
        timers[f"{name}, 300 long"] = long_snakes(name)
        if name in ("board", "planes"):
            timers[f"bare copy of {name}"] = bare_copy(name)
    with ExitStack() as peers:
        for name, (environment, function) in PEERS.items():
            timers[name] = peers.enter_context(peer(environment, function))
        timers["PufferLib"] = None  # Its build downloads from GitHub, so `make peers` leaves it out.
        rates = in_turns(timers, 0.15)
    return {
        "steps_per_second": rates,
        "by_games": in_turns({str(n): random_play(n) for n in (1, 8, 64, 512, 2048, 8192, 65_536)}, 0.1, 7),
        "by_side": in_turns({str(n): random_play(height=n, width=n) for n in (6, 10, 20, 32, 64, 128)}, 0.1, 7),
        "by_copy": fresh_and_in_place(),
        **in_turns({"single_env": single_env()}, 0.1),
        "first_step_seconds": first_step_seconds(),
    }
