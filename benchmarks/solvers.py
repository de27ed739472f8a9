"""The solvers' scores and steps to win, on seeds 0 to 99."""

import gymnasium as gym

from sb3_rainbow import evaluate
from snake_gym.solvers import SOLVERS

GAMES = 100
_KEYS = ("mean", "best", "win_rate", "steps_per_win", "endings")


def measure() -> dict[str, object]:
    results = {}
    for side, names in ((10, SOLVERS), (20, SOLVERS), (30, ("cycle", "cell_tree"))):
        for name in names:
            env = gym.make_vec("Snake-20x20-v0", GAMES, height=side, width=side, observation="features")
            summary = evaluate(SOLVERS[name](env, 0), env, GAMES).noise_off.summary()
            results[f"{name}, {side}x{side}"] = {key: summary[key] for key in _KEYS}
    return results
