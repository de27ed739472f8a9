"""Reading action masks: from ``action_masks()``, as MaskablePPO does, or from ``info["action_mask"]``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv


def checked_masks(masks: Any, games: int, actions: int) -> np.ndarray:
    masks = np.asarray(masks).astype(bool)
    if masks.size != games * actions or masks.shape[-1] != actions:
        raise ValueError(f"Got action masks of shape {masks.shape}, but expected {(games, actions)}.")
    masks = masks.reshape(games, actions)
    return masks | ~masks.any(
        axis=1, keepdims=True
    )  # A game that is over may allow nothing, and must still be stepped.


class MaskReader:
    def __init__(self, env: VecEnv) -> None:
        self._env, self._actions = env, int(env.action_space.n)  # type: ignore[attr-defined]
        self._has_method = env.has_attr("action_masks")

    def current(self, dones: np.ndarray | None = None, infos: Sequence[dict[str, Any]] = ()) -> np.ndarray:
        """The masks for the env's present observations: those of a reset, or those of the step that gave ``infos``."""
        if self._has_method:
            return checked_masks(self._env.env_method("action_masks"), self._env.num_envs, self._actions)
        latest = self._env.unwrapped.reset_infos
        if dones is not None:
            latest = [first if done else info for first, info, done in zip(latest, infos, dones, strict=True)]
        if not all("action_mask" in info for info in latest):
            raise ValueError("use_masking=True needs an env with action_masks(), or with 'action_mask' in every info.")
        return checked_masks([info["action_mask"] for info in latest], len(latest), self._actions)

    def reached(
        self, current: np.ndarray, dones: np.ndarray, infos: Sequence[dict[str, Any]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The masks of the states that a step reached, and the games that timed out and were reset without telling."""
        masks, untold = current.copy(), []
        for game in dones.nonzero()[0].tolist():
            if "action_mask" in infos[game]:
                masks[game] = checked_masks(infos[game]["action_mask"], 1, self._actions)
            elif infos[game].get("TimeLimit.truncated"):
                untold.append(game)
        return masks, np.array(untold, int)
