"""Two small envs, each of which isolates one way for defaults to fail."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Step = tuple[Any, float, bool, bool, dict[str, Any]]


class CliffChain(gym.Env):
    """Three states in a row. Both actions move on, and pay 1 or 0.5, but in the last state the second costs 1,000.

    The best return is 3. An n-step return that runs through a random last move blames the first move for the fall.
    """

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = 0
        return self._state, {}

    def step(self, action: int) -> Step:
        is_last = self._state == 2
        if is_last:
            return self._state, (1.0, -1000.0)[action], True, False, {}
        self._state += 1
        return self._state, (1.0, 0.5)[action], False, False, {}


class Catch(gym.Env):
    """A ball falls from a random column of a 64x64 picture, and a paddle earns 1 for a catch or -1 for a miss."""

    _CELLS = 8
    _PIXELS = 8  # The side of a cell.
    observation_space = spaces.Box(0, 255, (64, 64, 1), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._ball_row = 0
        self._ball_column = int(self.np_random.integers(self._CELLS))
        self._paddle = int(self.np_random.integers(self._CELLS))
        return self._picture(), {}

    def step(self, action: int) -> Step:
        self._paddle = min(max(self._paddle + int(action) - 1, 0), self._CELLS - 1)
        self._ball_row += 1
        has_landed = self._ball_row == self._CELLS - 1
        reward = 0.0
        if has_landed:
            reward = 1.0 if self._paddle == self._ball_column else -1.0
        return self._picture(), reward, has_landed, False, {}

    def _picture(self) -> np.ndarray:
        cells = np.full((self._CELLS, self._CELLS, 1), 87, np.uint8)  # As in Atari games, the background is not black.
        cells[-1, self._paddle] = 147
        cells[self._ball_row, self._ball_column] = 236
        return cells.repeat(self._PIXELS, axis=0).repeat(self._PIXELS, axis=1)


gym.register("CliffChain-v0", CliffChain)
gym.register("Catch-v0", Catch)
