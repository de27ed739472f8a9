"""Prioritised experience replay (Schaul et al. 2016), proportional variant."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_rainbow.buffers.contents import resized
from sb3_rainbow.buffers.n_step import IDLE
from sb3_rainbow.buffers.sum_tree import SumTree, all_within
from sb3_rainbow.buffers.uniform import CompactReplayBuffer
from sb3_rainbow.common import checks
from sb3_rainbow.common.compiling import lean_kernel

_MIN_PRIORITY = 1e-12  # Keeps every transition reachable, and every weight finite.


def _to_numpy(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if isinstance(values, th.Tensor) else values).ravel()


@lean_kernel
def _to_masses(priorities: np.ndarray, indices: np.ndarray, endings: np.ndarray, alpha: float) -> float:
    """Turn priorities into sampling masses, in place, and return the largest priority."""
    largest = 0.0
    for i in range(len(priorities)):
        largest = max(largest, priorities[i])
        # A slot can have been overwritten since it was sampled, by a step that must never be.
        priorities[i] = 0.0 if endings[indices[i]] == IDLE else max(priorities[i], _MIN_PRIORITY) ** alpha
    return largest


class PrioritizedReplayBuffer(CompactReplayBuffer):
    """Samples transition ``i`` with probability ``P(i)`` proportional to ``priority[i] ** alpha``.

    New transitions get the largest priority seen so far. Other arguments are those of
    :class:`~sb3_rainbow.buffers.CompactReplayBuffer`.

    :param alpha: 0 is uniform; 1 is fully proportional
    :param beta: weights are ``(N * P(i)) ** -beta`` over the batch's largest. Set it as you anneal.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        n_steps: int = 1,
        gamma: float = 0.99,
        alpha: float = 0.5,
        beta: float = 0.4,
        **kwargs: Any,
    ) -> None:
        self._alpha = checks.number("alpha", alpha, 0)
        self.beta = beta
        super().__init__(buffer_size, observation_space, action_space, device, n_envs, n_steps, gamma, **kwargs)
        # Rounds of adding and sampling that may pass before the first priority arrives. SB3's own
        # algorithms give themselves away by this keyword, and are stopped at once.
        self._rounds_of_grace: int | None = 1 if "optimize_memory_usage" in kwargs else 1000
        self._added_since_sampling = False

    def _allocate(self) -> None:
        super()._allocate()
        self.tree = SumTree(self.capacity)  # Holds priority ** alpha.
        self.max_priority = 1.0

    @property
    def alpha(self) -> float:
        """Fixed at construction, since the stored priorities have it applied."""
        return self._alpha

    @property
    def beta(self) -> float:
        return self._beta

    @beta.setter
    def beta(self, value: float) -> None:
        self._beta = checks.number("beta", value, 0, 1)

    def add_encoded(
        self,
        rows: np.ndarray,
        next_rows: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: Sequence[dict[str, Any]],
    ) -> None:
        super().add_encoded(rows, next_rows, action, reward, done, infos)
        self.tree.fill(self._newest_row * self.n_envs, self.n_envs, self.max_priority**self._alpha)
        self._added_since_sampling = True

    def discard_newest(self, envs: np.ndarray) -> None:
        super().discard_newest(envs)
        self.tree.set(self._newest_row * self.n_envs + envs, np.zeros(len(envs)))

    def _draw(self, n_batches: int, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        if self._rounds_of_grace is not None and self._added_since_sampling:
            if self._rounds_of_grace == 0:
                raise RuntimeError(
                    "This PrioritizedReplayBuffer keeps being sampled, but its priorities are never updated, "
                    "so it would act as a uniform buffer. Use RainbowDQN (turn off the parts that you do not "
                    "want), call update_priorities() in your own algorithm, or use CompactReplayBuffer."
                )
            self._rounds_of_grace -= 1
        self._added_since_sampling = False
        # One draw from each of many equal strata, as in the paper. Neighbouring strata go to different batches.
        count = n_batches * batch_size
        indices = self.tree.find((np.arange(count) + self._rng.random(count)) / count)
        indices = indices.reshape(batch_size, n_batches).T.ravel()
        masses = self.tree.leaves[indices].reshape(n_batches, batch_size)
        weights = (masses.min(axis=1, keepdims=True) / masses) ** self.beta
        return indices, weights.ravel()

    def update_priorities(self, indices: Any, priorities: Any) -> None:
        """Set raw priorities, such as absolute TD errors, as numpy or torch. ``alpha`` is applied here."""
        indices = _to_numpy(indices)
        priorities = _to_numpy(priorities).astype(np.float64)
        if len(indices) != len(priorities):
            raise ValueError(f"Got {len(priorities)} priorities for {len(indices)} indices: give one each.")
        if not len(indices):
            return
        if indices.dtype.kind not in "iu" or not all_within(indices.astype(np.int64), self.stored):
            raise IndexError(f"Indices must be integers from 0 to {self.stored - 1}: pass those of a sample.")
        if not all_within(priorities, np.inf):
            wrong = priorities[~(np.isfinite(priorities) & (priorities >= 0))][0]
            raise ValueError(f"Got the priority {wrong}: priorities must be finite and at least 0.")
        indices = indices.astype(np.int64)
        largest = _to_masses(priorities, indices, self._endings.ravel(), self._alpha)
        self.max_priority = max(self.max_priority, largest)
        self.tree.set(indices, priorities)
        self._rounds_of_grace = None

    def priority_quantiles(self, quantiles: Sequence[float]) -> np.ndarray:
        """Quantiles of the stored sampling masses over their mean, from an even spread of about 10,000."""
        stride = 2 * (self.stored // 20_000) + 1  # Odd, so that it visits all of an even number of envs.
        masses = self.tree.leaves[: self.stored : stride]
        return np.quantile(masses, quantiles) * self.stored / self.tree.total

    def get_contents(self) -> dict[str, Any]:
        priorities = {"masses": self.tree.leaves[: self.stored], "alpha": self.alpha, "max": self.max_priority}
        return super().get_contents() | {"priorities": priorities}

    def set_contents(self, contents: dict[str, Any]) -> None:
        """Contents with no "priorities" start at equal ones."""
        contents = resized(contents, self.buffer_size)
        super().set_contents(contents)
        self.max_priority = 1.0
        masses = (contents["endings"] != IDLE).reshape(-1).astype(float)
        saved = contents.get("priorities")
        if saved is not None and saved["alpha"]:
            masses *= saved["masses"] ** (self.alpha / saved["alpha"])
            self.max_priority = saved["max"]
        if self.tree.total:
            self.tree = SumTree(self.capacity)
        self.tree.set(np.arange(self.stored), masses)
