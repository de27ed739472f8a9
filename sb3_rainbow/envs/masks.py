"""Reading action masks: from ``action_masks()``, as MaskablePPO does, from the observation, or from the info."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_rainbow.envs.layers import has_attr, sb3_layers

MASK_KEY = "action_mask"


def checked_masks(masks: Any, games: int, actions: int) -> np.ndarray:
    masks = np.asarray(masks).astype(bool)
    if masks.size != games * actions or masks.shape[-1] != actions:
        raise ValueError(f"Got action masks of shape {masks.shape}, but expected {(games, actions)}.")
    masks = masks.reshape(games, actions)
    allows_nothing = ~masks.any(axis=1, keepdims=True)  # As a game that is over may, and it must still be stepped.
    return masks | allows_nothing


def observed_masks(observations: dict[str, Any], games: int, actions: int) -> np.ndarray:
    """Those that Dict observations hold, as PettingZoo's do. Of a stack of frames, they are the newest frame's."""
    masks = np.reshape(observations[MASK_KEY], (games, -1))
    is_stack = masks.shape[1] % actions == 0
    return checked_masks(masks[:, -actions:] if is_stack else masks, games, actions)


def masks_for_predict(
    observations: Any, given: Any, shape: tuple[int, int], use_masking: bool, episode_start: Any
) -> np.ndarray | None:
    """The masks that ``predict`` is to obey, in ``shape``: those given, or else a masked model's observed ones."""
    if given is not None:
        return checked_masks(given, *shape)
    if not use_masking:
        return None
    if isinstance(observations, dict) and MASK_KEY in observations:
        return observed_masks(observations, *shape)
    if episode_start is not None:  # It means nothing to a DQN, so this is the loop of SB3's evaluate_policy.
        raise ValueError(
            "This model uses action masks, which SB3's EvalCallback and evaluate_policy do not pass on: "
            "use sb3_rainbow's EvaluationCallback and evaluate, or pass action_masks=."
        )
    return None


class ReportFinalMask(gym.Wrapper):
    """Puts ``action_masks()`` into the info of a step that times out, before a vector env resets the game."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if truncated and not terminated:
            info = info | {MASK_KEY: np.array(self.env.get_wrapper_attr("action_masks")())}
        return observation, reward, terminated, truncated, info


class MaskReader:
    """It reads the first source that the env has: the method, ``obs["action_mask"]`` or ``info["action_mask"]``."""

    def __init__(self, env: VecEnv) -> None:
        self._env = env
        self._actions = int(env.action_space.n)  # type: ignore[attr-defined]
        self._has_method = has_attr(env, "action_masks")
        self._is_observed = not self._has_method and MASK_KEY in getattr(env.observation_space, "spaces", ())
        normaliser = unwrap_vec_normalize(env)
        if self._is_observed and normaliser and normaliser.norm_obs and MASK_KEY in (normaliser.norm_obs_keys or ()):
            raise ValueError(f"VecNormalize would scale the action masks: leave {MASK_KEY!r} out of norm_obs_keys.")

    def current(
        self, observations: Any, dones: np.ndarray | None = None, infos: Sequence[dict[str, Any]] = ()
    ) -> np.ndarray:
        """The masks for the env's present observations: those of a reset, or those of the step that gave ``infos``."""
        games = self._env.num_envs
        if self._has_method:
            return checked_masks(self._env.env_method("action_masks"), games, self._actions)
        if self._is_observed:
            return observed_masks(observations, games, self._actions)
        latest = getattr(sb3_layers(self._env)[-1], "reset_infos", [{}] * games)
        if dones is not None:
            latest = [first if done else info for first, info, done in zip(latest, infos, dones, strict=True)]
        if not all(MASK_KEY in info for info in latest):
            raise ValueError(
                f"use_masking=True needs an env with action_masks(), or with {MASK_KEY!r} in every observation or info."
            )
        return checked_masks([info[MASK_KEY] for info in latest], games, self._actions)

    def reached(
        self, previous: np.ndarray, current: np.ndarray, dones: np.ndarray, infos: Sequence[dict[str, Any]]
    ) -> np.ndarray:
        """The masks of the states that a step reached, which are not the ``current`` ones where a game ended.

        Where an env timed out and reset itself without telling, the mask from a step earlier is the nearest known.
        """
        masks = current.copy()
        for game in dones.nonzero()[0].tolist():
            info = infos[game]
            if self._is_observed and "terminal_observation" in info:
                masks[game] = observed_masks(info["terminal_observation"], 1, self._actions)
            elif MASK_KEY in info:
                masks[game] = checked_masks(info[MASK_KEY], 1, self._actions)
            else:
                masks[game] = previous[game]
        return masks
