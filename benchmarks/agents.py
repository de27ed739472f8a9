"""The shipped agents with noise off, on every even-sided board from 6x6 to 30x30: the mean share of a full score.

The view turns with the snake, so a board and its quarter turn are the same task.
"""

from itertools import combinations_with_replacement

import gymnasium as gym
import numpy as np

from sb3_rainbow import load_pretrained
from snake_gym.constants import START_LENGTH

SIZES, GAMES_EACH = list(combinations_with_replacement(range(6, 31, 2), 2)), 10


def shares(agent: str) -> dict[str, float]:
    model, sizes = load_pretrained(agent=agent, device="cpu"), SIZES * GAMES_EACH
    env = gym.make_vec("Snake-20x20-v0", len(sizes), height=30, width=30, copy=False)
    env.set_sizes(sizes)
    boards, _ = env.reset(seed=10_000)
    scores, playing = np.zeros(len(sizes)), np.arange(len(sizes))
    while len(playing):
        actions = np.zeros(len(sizes), int)
        actions[playing] = model.predict(boards[playing], deterministic=True)[0]
        boards, _, terminated, truncated, info = env.step(actions)
        scores[playing] = info["score"][playing]
        playing = playing[~(terminated | truncated)[playing]]
    means = (scores / (np.prod(sizes, axis=1) - START_LENGTH)).reshape(GAMES_EACH, -1).mean(axis=0)
    return {f"{height}x{width}": mean for (height, width), mean in zip(SIZES, means, strict=True)}


def measure() -> dict[str, object]:
    return {agent: shares(agent) for agent in ("lanes", "self-taught")}
