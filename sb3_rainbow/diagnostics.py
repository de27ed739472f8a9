"""The numbers that a user needs to diagnose a run. They gather on the device, and cross once per log."""

import math
from typing import TYPE_CHECKING

import numpy as np
import torch as th

from sb3_rainbow.noisy import NoisyLinear
from sb3_rainbow.prioritized import PrioritizedReplayBuffer
from sb3_rainbow.values import CategoricalValues, Reach

if TYPE_CHECKING:
    from sb3_rainbow.collection import CollectingAlgorithm


class Diagnostics:
    def __init__(self, device: th.device) -> None:
        self._sums = th.zeros(2, device=device)  # Loss and gradient norm.
        self.start_episodes(1)
        self.start_interval(0, 0)

    def start_episodes(self, n_envs: int) -> None:
        self.live_returns = np.zeros(n_envs)

    def start_interval(self, timesteps: int, updates: int) -> None:
        self.logged_at, self._updates_before = timesteps, updates
        self._sums.zero_()
        self._reaches: list[Reach] = []

    def note_step(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        self.live_returns += rewards
        self.live_returns[dones] = 0

    def note_update(self, loss: th.Tensor, gradient_norm: th.Tensor) -> None:
        self._sums += th.stack([loss.detach(), gradient_norm])

    def note_reach(self, reach: Reach) -> None:
        self._reaches.append(reach)

    def record(self, model: "CollectingAlgorithm") -> None:
        record, policy = model.logger.record, model.policy
        layers = [layer for layer in policy.q_net.modules() if isinstance(layer, NoisyLinear)]
        tensors = {f"sigma_{i}": layer.weight_sigma.detach().abs().mean() for i, layer in enumerate(layers)}
        if isinstance(policy.values, CategoricalValues):
            tensors |= {"v_min": policy.values.support[0], "v_max": policy.values.support[-1]}
        loss, gradient_norm, *others = th.stack([*self._sums, *tensors.values()]).tolist()
        if not math.isfinite(loss):
            raise FloatingPointError(f"The loss is {loss}: lower the learning rate, or rescale the env's values.")
        for name, value in zip(tensors, others, strict=True):
            record(f"train/{name}", value)

        # With many envs the best games are the ones still running, so finished episodes lag the agent.
        record("rollout/live_rew_mean", float(self.live_returns.mean()))
        if not model.noisy:
            record("rollout/exploration_rate", model.exploration_rate)
        record("train/n_updates", model._n_updates, exclude="tensorboard")
        updates, steps = model._n_updates - self._updates_before, model._lifetime_timesteps - self.logged_at
        if updates:
            record("train/loss", loss / updates)
            record("train/grad_norm", gradient_norm / updates)
            record("train/replay_ratio", updates * model.batch_size / max(steps, 1))
        if self._reaches:
            record("train/clipped_low", float(np.mean([reach.clipped_low for reach in self._reaches])))
            record("train/clipped_high", float(np.mean([reach.clipped_high for reach in self._reaches])))
        if isinstance(model.replay_buffer, PrioritizedReplayBuffer) and model.replay_buffer.stored:
            low, high = model.replay_buffer.priority_quantiles([0.05, 0.95]).tolist()
            record("train/beta", model.beta)
            record("train/priority_p05", low)
            record("train/priority_p95", high)
        self.start_interval(model._lifetime_timesteps, model._n_updates)
