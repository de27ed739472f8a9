"""Whether the default body for large images learns to see Pong's ball. It needs the ``atari`` extra.

A model trains on a buffer of random play alone. If it sees the ball, then in new games it gives the states just before
a lost point a much lower Q-value than the rest.
"""

import time

import ale_py
import gymnasium as gym
import numpy as np
import torch as th

from sb3_rainbow import RainbowDQN

_ENVS = 8
_TRAINING_STEPS = 60_000
_TEST_STEPS = 400  # Of each env.
_WINDOW = 3
_UPDATES_PER_CHECK = 500
_MOST_UPDATES = 4000
_PASSING_GAP = 0.5

gym.register_envs(ale_py)


def _pong() -> gym.vector.VectorEnv:
    return gym.make_vec("ALE/Pong-v5", _ENVS, repeat_action_probability=0.25, num_threads=1)


def _test_states() -> tuple[np.ndarray, np.ndarray]:
    """States from random play, and whether a point is lost within a few steps of each."""
    env = _pong()
    env.action_space.seed(1)
    observations, _ = env.reset(seed=1)
    states = []
    losses = []
    for _ in range(_TEST_STEPS):
        states.append(observations.copy())
        observations, rewards, *_ = env.step(env.action_space.sample())
        losses.append(rewards < 0)
    is_doomed = np.lib.stride_tricks.sliding_window_view(losses, _WINDOW, axis=0).any(axis=-1)
    return np.concatenate(states[: len(is_doomed)]), is_doomed.ravel()


def measure() -> dict[str, object]:
    """The gap between the two kinds of state after each 500 updates of 32, until it passes 0.5."""
    th.set_num_threads(1)
    states, is_doomed = _test_states()
    sizes = {"buffer_size": _TRAINING_STEPS + _ENVS, "learning_starts": _TRAINING_STEPS}
    model = RainbowDQN("CnnPolicy", _pong(), seed=0, device="cpu", **sizes).learn(_TRAINING_STEPS)
    started = time.process_time()
    gaps: dict[int, float] = {}
    while model.n_updates < _MOST_UPDATES and max(gaps.values(), default=0) <= _PASSING_GAP:
        model.train(_UPDATES_PER_CHECK, 32)
        values = np.concatenate([model.q_values(batch) for batch in np.array_split(states, 50)]).mean(axis=1)
        gaps[model.n_updates] = float(values[~is_doomed].mean() - values[is_doomed].mean())
        print(f"{model.n_updates} updates: a gap of {gaps[model.n_updates]:.2f}", flush=True)
    return {"gap by updates": gaps, "cpu_seconds": round(time.process_time() - started)}
