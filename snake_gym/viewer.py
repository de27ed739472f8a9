"""What ``render()`` does in each mode."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import logger
from gymnasium.error import DependencyNotInstalled

from snake_gym.batch import GameBatch
from snake_gym.checks import one_of

RENDER_MODES = ("rgb_array", "ansi", "human")
RENDER_FPS = 20
_MAX_GAMES_IN_WINDOW = 16


class Window:
    """A pygame window that shows RGB frames. It starts the display alone, never the sound device."""

    def __init__(self) -> None:
        try:
            import pygame
        except ImportError as error:
            raise DependencyNotInstalled("A window needs pygame: run `pip install pygame-ce`.") from error
        self.pygame = pygame
        pygame.display.init()
        self._clock = pygame.time.Clock()

    def show(self, frame: np.ndarray, caption: str, fps: float) -> None:
        display = self.pygame.display
        display.init()  # Closing another env's window shuts the display for all.
        screen = display.get_surface()
        size = (frame.shape[1], frame.shape[0])
        if screen is None or screen.get_size() != size:
            screen = display.set_mode(size)
        self.pygame.surfarray.blit_array(screen, frame.swapaxes(0, 1))
        display.set_caption(caption)
        self.pygame.event.pump()
        display.flip()
        self._clock.tick(fps)

    def close(self) -> None:
        self.pygame.display.quit()


class Viewer:
    """Draws an env's games, and owns its window.

    :param mode: the env's ``render_mode``
    """

    def __init__(self, mode: str | None) -> None:
        one_of("render_mode", mode, (None, *RENDER_MODES))
        self._mode = mode
        self._window: Window | None = None

    def render(self, batch: GameBatch, games: Sequence[int], fps: float) -> tuple[Any, ...] | None:
        """A frame for every game in the batch: those not in ``games`` share one blank frame."""
        if self._mode is None:
            logger.warn("render() has nothing to draw: make the env with render_mode='rgb_array'.")
            return None
        if self._mode == "human":
            from snake_gym.rendering import tile

            sheet = tile([self.draw(batch, game) for game in games[:_MAX_GAMES_IN_WINDOW]])
            self._window = self._window or Window()
            self._window.show(sheet, "Snake", fps)
            return None
        drawn = {game: self.draw(batch, game) for game in games}
        # Gymnasium's RecordVideo insists on one frame per game, all of one shape.
        blank = "" if self._mode == "ansi" else np.broadcast_to(np.uint8(0), drawn[games[0]].shape)
        return tuple(drawn.get(game, blank) for game in range(batch.count))

    def draw(self, batch: GameBatch, game: int) -> Any:
        from snake_gym import rendering  # Pillow loads only for those who draw.

        scene = rendering.Scene.of(batch, game)
        return rendering.draw_text(scene) if self._mode == "ansi" else rendering.draw_picture(scene)

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_window": None}
