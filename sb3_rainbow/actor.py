"""Which action each training env takes: warm-up, exploration and masks."""

from functools import partial
from typing import Any

import numpy as np
import torch as th

from sb3_rainbow.buffers.codecs import ArrayCodec, Packed, unpacked
from sb3_rainbow.common import devices
from sb3_rainbow.common.threads import in_two_halves
from sb3_rainbow.execution import Executor
from sb3_rainbow.networks import Noise
from sb3_rainbow.policies import RainbowPolicy
from sb3_rainbow.policies.exploration import Exploration, uniform_actions
from sb3_rainbow.policies.ez_greedy import EzGreedy


class Actor:
    """Holds what the training envs show now, and picks their actions by the online network.

    Actions are counted from 0 here, whatever the action space starts at.
    """

    def __init__(self, policy: RainbowPolicy, executor: Executor) -> None:
        self._policy = policy
        self._executor = executor
        self.search = EzGreedy()
        self.n_envs = 1
        self.codec: ArrayCodec | None = None  # Set where the observations are binary.
        self.masks: np.ndarray | None = None  # (envs, actions), True where an action is allowed.
        self.explores = np.zeros(1, bool)  # True for the envs whose latest action was not the network's choice.
        self.observe(None)

    def observe(self, observations: Any) -> None:
        self.observations = observations
        self._bits: np.ndarray | None = None
        self.pending_preferences: devices.Download | None = None  # If they were asked for ahead of time.

    def bits(self) -> np.ndarray:
        """The observations at one bit a value. Acting and replay share these, so each board is packed once."""
        assert self.codec is not None
        if self._bits is None:
            self._bits = self.codec.encode(self.observations, self.n_envs)
        return self._bits

    def random_actions(self) -> np.ndarray:
        self.explores = np.ones(self.n_envs, bool)
        return uniform_actions(self._allowed())

    def held_random_actions(self) -> np.ndarray:
        self.explores = np.ones(self.n_envs, bool)
        return self.search.actions(self._allowed())

    def actions(self, exploration: Exploration, epsilon: float, search_epsilon: float) -> np.ndarray:
        """:param search_epsilon: the chance that a game starts to hold a random action"""
        self.request_preferences()
        assert self.pending_preferences is not None
        values = self.pending_preferences.result()
        self.pending_preferences = None
        if self.masks is not None:
            values = np.where(self.masks, values, -np.inf)
        actions = exploration(values, epsilon)
        if search_epsilon:
            actions = self.search.actions(self._allowed(), actions, search_epsilon)
        self.explores = actions != values.argmax(axis=1)
        return actions

    def request_preferences(self) -> None:
        """Ask the device for the numbers that actions are chosen by, and do not wait for them.

        Asked before a round of updates, a GPU answers first. The host then steps the envs while the GPU trains.
        """
        if self.pending_preferences is not None:
            return
        policy = self._policy
        policy.set_training_mode(False)
        observations = policy.as_batch(self.observations)[0]
        if self.codec is not None and not devices.is_host(policy.device):
            observations = Packed(self.bits(), self.codec.shape)
        values = self._executor.run_graphed(self._preferences_of_all, observations, policy.acting_noise(self.n_envs))
        self.pending_preferences = devices.Download(values)

    def _allowed(self) -> np.ndarray:
        if self.masks is not None:
            return self.masks
        return np.ones((self.n_envs, self._policy.action_space.n), bool)

    # These run on the device.

    def _preferences_of_all(self, observations: Any, noise: Noise) -> th.Tensor:
        if not self._policy.is_worth_a_thread(self.n_envs // 2):
            return self._preferences(observations, noise)
        return in_two_halves(self._preferences, (observations, noise), partial(self._executor.side_by_side, "acting"))

    def _preferences(self, observations: Any, noise: Noise) -> th.Tensor:
        with self._executor.no_gradients():
            inputs = self._policy.prepare(unpacked(observations))
            return self._executor.call_compiled(self._through_network, inputs, noise)

    def _through_network(self, inputs: Any, noise: Noise) -> th.Tensor:
        policy = self._policy
        return policy.preferences(policy.outputs(policy.q_net, inputs, noise))
