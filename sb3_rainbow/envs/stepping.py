"""What training needs of a step, and SB3's vector envs lose: raw final observations, and the final states' masks."""

from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecNormalize, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_rainbow.envs.adapter import GymnasiumVecEnv
from sb3_rainbow.envs.layers import StandIn, has_attr, relinked, sb3_layers
from sb3_rainbow.envs.masks import ReportFinalMask


def for_collecting(env: VecEnv, use_masking: bool) -> VecEnv:
    """The env to step in training. Its infos gain "raw_terminal_observation" and "action_mask" where they need them."""
    normaliser = unwrap_vec_normalize(env)
    needs_final_masks = use_masking and has_attr(env, "action_masks")
    if needs_final_masks or (normaliser is not None and normaliser.norm_obs):
        return _KeepFinalStates(env, needs_final_masks)
    return env


def idle_games(env: VecEnv) -> np.ndarray | None:
    """True for the games that spent the last step on a reset. None for an env whose games never do."""
    base = sb3_layers(env)[-1]
    return base.idle if isinstance(base, GymnasiumVecEnv) and base.has_idle_steps else None


class _KeepFinalStates(VecEnvWrapper):
    def __init__(self, env: VecEnv, needs_final_masks: bool) -> None:
        super().__init__(env)
        self._needs_final_masks = needs_final_masks

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        return self._step(self.venv)

    def _step(self, layer: Any) -> VecEnvStepReturn:
        """``layer.step_wait()``, with the layers below it stepped in this way too."""
        if isinstance(layer, VecEnvWrapper):
            step_below = self._step_keeping_finals if isinstance(layer, VecNormalize) else self._step
            with relinked(layer, "venv", StandIn(layer.venv, step_wait=partial(step_below, layer.venv))) as wrapper:
                return wrapper.step_wait()
        if self._needs_final_masks and isinstance(layer, GymnasiumVecEnv):
            return layer.step_wait(with_final_masks=True)
        if self._needs_final_masks and isinstance(layer, DummyVecEnv):
            with relinked(layer, "envs", [ReportFinalMask(env) for env in layer.envs]) as games:
                return games.step_wait()
        return layer.step_wait()

    def _step_keeping_finals(self, layer: Any) -> VecEnvStepReturn:
        """VecNormalize replaces each final observation, and its clipping cannot be undone."""
        observations, rewards, dones, infos = self._step(layer)
        for game in dones.nonzero()[0].tolist():
            infos[game]["raw_terminal_observation"] = infos[game].get("terminal_observation")
        return observations, rewards, dones, infos
