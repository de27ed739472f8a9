"""Snake for Gymnasium. Importing this package registers the ids; numba loads with the first env."""

import gymnasium

import snake_gym.threads  # noqa: F401  It must see every fork from here on.
from snake_gym.constants import Direction, Outcome

__all__ = ["Direction", "Outcome"]

for _side in (20, 10, 6):
    gymnasium.register(
        id=f"Snake-{_side}x{_side}-v0",
        entry_point="snake_gym.env:SnakeEnv",
        vector_entry_point="snake_gym.vector_env:SnakeVectorEnv",
        kwargs={"height": _side, "width": _side},
    )
