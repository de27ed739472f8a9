"""A panel beside a game: each action's distribution of returns, and its value."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sb3_rainbow import RainbowDQN
from sb3_rainbow.policies import playing

BACKGROUND = (17, 20, 31)
_TEXT = (226, 230, 240)
_RULE = (58, 66, 92)
_TAKEN = (255, 214, 64)
_ALLOWED = (62, 134, 245)
_MASKED = (84, 90, 108)
_WIDTH = 420
_LEFT, _RIGHT = 128, 16  # Margins, in pixels.
_TOP, _BOTTOM = 28, 24
_ROW_HEIGHTS = 20, 120
_MAX_BARS = 60


class Explainer:
    """The axis only ever widens, so that frames can be compared."""

    def __init__(self, model: Any, action_names: Sequence[str]) -> None:
        if not isinstance(model, RainbowDQN):
            raise ValueError("--explain needs a RainbowDQN: solvers and other algorithms give no distribution.")
        self._model = model
        self._names = action_names
        self._font = ImageFont.load_default(13)
        self._low, self._high = np.inf, -np.inf

    def _returns(self, observations: Any) -> tuple[np.ndarray, np.ndarray]:
        """Values and probabilities for the first game, both of shape (actions, points)."""
        values, probabilities = playing.distribution(self._model.policy, observations)
        return values[0], probabilities[0]

    def beside(self, game: Image.Image, observations: Any, action: int, allowed: np.ndarray | None) -> Image.Image:
        values, probabilities = self._returns(observations)
        actions, points = values.shape
        self._low = min(self._low, values.min())
        self._high = max(self._high, values.max(), self._low + 1e-3)
        row_height = int(np.clip((game.height - _TOP - _BOTTOM) // actions, *_ROW_HEIGHTS))
        bottom = _TOP + actions * row_height
        picture = Image.new("RGB", (game.width + _WIDTH, max(game.height, bottom + _BOTTOM)), BACKGROUND)
        picture.paste(game)
        draw = ImageDraw.Draw(picture)
        left, right = game.width + _LEFT, picture.width - _RIGHT

        def write(x: float, y: float, text: str, anchor: str, colour: tuple[int, ...] = _TEXT) -> None:
            draw.text((x, y), text, colour, self._font, anchor)

        def x_of(value: Any) -> Any:
            return np.interp(value, (self._low, self._high), (left, right))

        # With as many bars as points, a fixed support gives each atom its own.
        centres, gap = np.linspace(self._low, self._high, min(max(points, 2), _MAX_BARS), retstep=True)
        edges = np.append(centres, self._high + gap) - gap / 2
        masses = np.array(
            [np.histogram(row, edges, weights=each)[0] for row, each in zip(values, probabilities, strict=True)]
        )
        half_bar = (right - left) / (len(centres) - 1) / 2
        write(left - 10, 7, "action, value", "ra")
        write(left, 7, "distribution of returns" if points > 1 else "expected return", "la")
        for row, mean in enumerate((values * probabilities).sum(axis=1)):
            base = _TOP + (row + 1) * row_height - 3
            tallest = row_height - 6
            colour = _ALLOWED if allowed is None or allowed[row] else _MASKED
            if row == action:
                colour = _TAKEN
            draw.line((left, base, right, base), _RULE)
            heights = np.round(masses[row] / masses[row].max() * tallest) if points > 1 else np.zeros(2)
            for x, height in zip(x_of(centres[heights > 0]), heights[heights > 0], strict=True):
                draw.rectangle((x - half_bar, base - height, x + half_bar - 1, base), colour)
            draw.line(
                (x_of(mean), base - tallest, x_of(mean), base + 2),
                _TEXT if points > 1 else colour,
                1 if points > 1 else 3,
            )
            write(left - 10, base - tallest / 2, f"{self._names[row][:13]}  {mean:.3g}", "rm", colour)
        for value, anchor in zip(np.linspace(self._low, self._high, 3), ("la", "ma", "ra"), strict=True):
            write(x_of(value), bottom + 2, f"{value:.3g}", anchor)
        return picture
