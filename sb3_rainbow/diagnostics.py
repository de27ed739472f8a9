"""The numbers that a user needs to diagnose a run. They gather on the device, and cross only when logged."""

from typing import Any

import numpy as np
import torch as th

from sb3_rainbow.common.descent import require_finite
from sb3_rainbow.networks import NoisyLinear
from sb3_rainbow.policies import RainbowPolicy


class Diagnostics:
    def __init__(self) -> None:
        self.start_episodes(1)
        self.start_interval(0)

    def start_episodes(self, n_envs: int) -> None:
        self.live_returns = np.zeros(n_envs)

    def start_interval(self, timesteps: int) -> None:
        self.logged_at, self._updates, self._rows = timesteps, 0, 0
        self._loss: Any = 0.0
        self._gradient_norm: Any = 0.0

    def note_step(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        self.live_returns += rewards
        self.live_returns[dones] = 0

    def note_update(self, loss: th.Tensor, gradient_norm: Any, rows: int) -> None:
        self._loss += loss.item() if loss.is_cpu else loss.detach()
        self._gradient_norm += gradient_norm
        self._updates, self._rows = self._updates + 1, self._rows + rows

    def take(self, policy: RainbowPolicy, buffer: Any, timesteps: int) -> dict[str, float]:
        """The figures since the last call, by their keys in the log."""
        layers = [layer for layer in policy.q_net.modules() if isinstance(layer, NoisyLinear)]
        tensors = {f"sigma_{i}": layer.weight_sigma.detach().abs().mean() for i, layer in enumerate(layers)}
        figures = policy.head.logs()
        if self._updates:
            tensors |= {"loss": self._loss / self._updates, "grad_norm": self._gradient_norm / self._updates}
            figures["replay_ratio"] = self._rows / max(1, timesteps - self.logged_at)
        figures |= {name: float(value) for name, value in tensors.items()}
        require_finite("loss", figures.get("loss", 0))
        if hasattr(buffer, "priority_quantiles") and buffer.size():
            figures["priority_p05"], figures["priority_p95"] = buffer.priority_quantiles([0.05, 0.95]).tolist()
        self.start_interval(timesteps)
        # With many envs the best games are the ones still running, so finished episodes lag the agent.
        live = {"rollout/live_rew_mean": float(self.live_returns.mean())}
        return {f"train/{name}": value for name, value in figures.items()} | live
