"""What a policy answers outside training: actions, Q-values and distributions, as numpy arrays."""

from typing import Any

import numpy as np
import torch as th

from sb3_rainbow.common.threads import in_two_halves
from sb3_rainbow.common.trees import count_rows
from sb3_rainbow.policies.base import RainbowPolicy
from sb3_rainbow.policies.exploration import Exploration


def action_values(policy: RainbowPolicy, observations: Any, explores: np.ndarray) -> np.ndarray:
    """What actions are ranked by, in shape (rows, actions).

    :param explores: whether to add noise: one flag, or one for each row
    """

    def preferences(observations: Any, noise: th.Tensor | None) -> th.Tensor:
        with th.inference_mode():
            return policy.preferences(policy.play(observations, noise), policy.playing_head)

    policy.set_training_mode(False)
    rows = count_rows(observations)
    noise = policy.layer_noise(rows) if explores.any() else None
    if noise is not None and not explores.all():
        noise = noise * th.as_tensor(explores[:, None], device=noise.device)
    if rows < 2 or not policy.is_worth_a_thread(rows):
        return preferences(observations, noise).numpy(force=True)
    return in_two_halves(preferences, (observations, noise)).numpy(force=True)


def choose(values: np.ndarray, explores: np.ndarray, exploration: Exploration, epsilon: float) -> np.ndarray:
    """An action for each row, counted from 0: the best one, except in the rows that explore."""
    if explores.all():
        return exploration.in_play(values, epsilon)
    actions = values.argmax(axis=1)
    if explores.any():
        actions[explores] = exploration.in_play(values[explores], epsilon)
    return actions


@th.no_grad()
def q_values(policy: RainbowPolicy, observation: Any) -> np.ndarray:
    return policy.playing_head.mean(_outputs(policy, observation)).numpy(force=True)


@th.no_grad()
def distribution(policy: RainbowPolicy, observation: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns and their probabilities, both of shape (rows, actions, points). A scalar head has one point."""
    values, probabilities = policy.playing_head.distribution(_outputs(policy, observation))
    return values.numpy(force=True).copy(), probabilities.numpy(force=True)


def _outputs(policy: RainbowPolicy, observation: Any) -> th.Tensor:
    policy.set_training_mode(False)
    return policy.play(policy.obs_to_tensor(observation)[0])
