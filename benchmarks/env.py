"""Env steps a second, through the public API, with fresh arrays."""

import itertools
import tempfile
import time

import gymnasium as gym
import numba
import numpy as np

from benchmarks.processes import MISSING, last_number, peer
from benchmarks.timing import calls_per_second
from snake_gym.observations import NAMES
from snake_gym.solvers import SOLVERS, hamiltonian_cycle

GAMES = 2048
_FIRST_STEP = (
    "import gymnasium as gym, snake_gym; env = gym.make_vec('Snake-20x20-v0', 2048); env.reset(); "
    "env.step(env.action_space.sample()); print(0)"
)


def random_play(games: int = GAMES, seconds: float = 3.0, **arguments: object) -> float:
    env = gym.make_vec("Snake-20x20-v0", games, **arguments)
    env.reset(seed=0)
    actions = itertools.cycle(np.random.default_rng(0).integers(3, size=(64, games)))
    return games * calls_per_second(lambda: env.step(next(actions)), seconds)


def long_snakes(observation: str) -> float:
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
    rates = []
    for _ in range(15):
        env.set_state(snapshot)
        started = time.perf_counter()
        for actions in moves:
            env.step(actions)
        rates.append(GAMES * len(moves) / (time.perf_counter() - started))
    return float(np.median(rates))


def bare_copy(observation: str) -> float:
    batch = gym.make_vec("Snake-20x20-v0", GAMES, observation=observation).reset(seed=0)[0]
    return GAMES * calls_per_second(batch.copy)


def single_env() -> float:
    env, actions = gym.make("Snake-20x20-v0"), itertools.cycle(np.random.default_rng(0).integers(3, size=999).tolist())
    env.reset(seed=0)

    def call() -> None:
        if any(env.step(next(actions))[2:4]):
            env.reset()

    return calls_per_second(call)


def first_step_seconds() -> dict[str, float]:
    """From starting Python to the end of the first step."""
    with tempfile.TemporaryDirectory() as cache:

        def once() -> float:
            started = time.perf_counter()
            last_number("-c", _FIRST_STEP, NUMBA_CACHE_DIR=cache)
            return time.perf_counter() - started

        return {"cold": once(), "cached": float(np.median([once() for _ in range(5)]))}


def measure() -> dict[str, object]:
    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    one_thread = {name: random_play(observation=name) for name in NAMES}
    numba.set_num_threads(threads)
    return {
        "steps_per_second": {name: random_play(observation=name) for name in NAMES},
        "one_thread": one_thread,
        "snakes_300_long": {name: long_snakes(name) for name in NAMES},
        "bare_copy": {name: bare_copy(name) for name in ("board", "planes")},
        "peers": {
            "Jumanji": peer("jumanji", "jumanji_steps"),
            "EnvPool (12x12)": peer("envpool", "envpool_steps"),
            "gymnasium-snake-game": peer("gymnasium-snake-game", "gymnasium_snake_game_steps"),
            "PufferLib": MISSING,  # Its build downloads from GitHub, so `make peers` leaves it out.
        },
        "by_games": {games: random_play(games, 0.7) for games in (1, 8, 64, 512, 2048, 8192, 65_536)},
        "by_side": {side: random_play(GAMES, 0.7, height=side, width=side) for side in (6, 10, 20, 32, 64, 128)},
        "single_env": single_env(),
        "first_step_seconds": first_step_seconds(),
    }
