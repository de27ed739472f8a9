"""Tuple observations, such as Blackjack's, which SB3 cannot hold. They become flat arrays as they leave the env."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_rainbow.common.spaces import FlatTuple


class VecFlattenTuple(VecEnvWrapper):
    observation_space: FlatTuple

    def __init__(self, env: VecEnv) -> None:
        super().__init__(env, FlatTuple(env.observation_space))

    def reset(self) -> VecEnvObs:
        return self.observation_space.flatten(self.venv.reset())

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        for game in np.flatnonzero(dones).tolist():
            info: dict[str, Any] = infos[game]
            if "terminal_observation" in info:
                info["terminal_observation"] = self.observation_space.flatten(info["terminal_observation"])
        return self.observation_space.flatten(observations), rewards, dones, infos


def without_tuples(env: VecEnv) -> VecEnv:
    return VecFlattenTuple(env) if isinstance(env.observation_space, spaces.Tuple) else env
