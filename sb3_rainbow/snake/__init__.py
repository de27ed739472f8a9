"""All that knows Snake: its policy, and that policy's view of the board."""

from sb3_rainbow.snake.policy import SnakeExtractor, SnakePolicy

__all__ = ["SnakeExtractor", "SnakePolicy"]
