"""The prioritised buffer's resident memory, and its cycles of add 2048, sample 512, update priorities."""

import gymnasium as gym
import numpy as np
import psutil

from benchmarks.processes import peer
from benchmarks.timing import Timer, in_turns, timer
from sb3_rainbow import GymnasiumVecEnv, PrioritizedReplayBuffer

GAMES = 2048


def filled_buffer(observation: str, size: int) -> tuple[float, Timer]:
    """Its resident bytes a transition, and its timer."""
    env = GymnasiumVecEnv(gym.make_vec("Snake-20x20-v0", GAMES, observation=observation))
    env.seed(0)
    rng, boards, priorities = np.random.default_rng(0), env.reset(), np.random.default_rng(0).random(512) + 0.01

    def new_buffer(capacity: int) -> PrioritizedReplayBuffer:
        return PrioritizedReplayBuffer(capacity, env.observation_space, env.action_space, "cpu", GAMES, n_steps=3)

    def transitions() -> tuple:
        """A step of random play, whose frequent endings each cost the buffer an extra observation."""
        nonlocal boards
        actions = rng.integers(3, size=GAMES)
        before, (boards, rewards, dones, infos) = boards, env.step(actions)
        finals = boards.copy()
        for game in np.flatnonzero(dones):
            finals[game] = infos[game]["terminal_observation"]
        return before, finals, actions, rewards, dones, infos

    def cycle(buffer: PrioritizedReplayBuffer, step: tuple) -> None:
        buffer.add(*step)
        buffer.update_priorities(buffer.sample(512).indices, priorities)

    warm_up = new_buffer(4 * GAMES)
    for _ in range(20):
        cycle(warm_up, transitions())
    resident_before, buffer = psutil.Process().memory_info().rss, new_buffer(size)
    while not buffer.full:
        buffer.add(*transitions())
    resident = psutil.Process().memory_info().rss - resident_before

    # Timed as the peer is: one batch added again and again, with no episode ends.
    still = (boards, boards, np.zeros(GAMES, int), np.zeros(GAMES), np.zeros(GAMES, bool), [{}] * GAMES)
    return resident / buffer.capacity, timer(lambda: cycle(buffer, still))


def measure() -> dict[str, object]:
    # All stay alive, so that none is built in memory that another has freed.
    buffers = {
        "planes, 1M": filled_buffer("planes", 1_000_000),
        "planes, 10M": filled_buffer("planes", 10_000_000),
        "board, 1M": filled_buffer("board", 1_000_000),
    }
    with peer("cpprb", "cpprb_cycles") as cpprb:
        rates = in_turns({name: each[1] for name, each in buffers.items()} | {"cpprb, planes, 1M": cpprb}, rounds=21)
    return {"bytes_per_transition": {name: each[0] for name, each in buffers.items()}, "cycles_per_second": rates}
