"""The numbers that a user needs to diagnose a run. They gather on the device, and are read only now and then."""

from typing import Any

import numpy as np
import torch as th

from sb3_rainbow.common.optimizers import require_finite
from sb3_rainbow.heads import Returns
from sb3_rainbow.networks import NoisyLinear
from sb3_rainbow.policies import RainbowPolicy


class Diagnostics:
    """Sums up the training since the last log."""

    def __init__(self, policy: RainbowPolicy) -> None:
        self._policy = policy
        self._totals = th.zeros(2, device=policy.device)  # Of the losses and of the gradients' norms.
        self._latest: tuple[th.Tensor, Returns] | None = None
        self.start_episodes(1)
        self.start_interval(0)

    def start_episodes(self, n_envs: int) -> None:
        self.live_returns = np.zeros(n_envs)

    def start_interval(self, timesteps: int) -> None:
        self.logged_at = timesteps
        self._updates = 0
        self._rows = 0
        self._totals.zero_()

    def note_step(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        self.live_returns += rewards
        self.live_returns[dones] = 0

    def add_to_totals(self, loss: th.Tensor, gradient_norm: th.Tensor) -> None:
        """This works on tensors alone, so it can be part of a CUDA graph."""
        self._totals += th.stack([loss, gradient_norm])

    def note_updates(self, count: int, outputs: th.Tensor, returns: Returns) -> None:
        """:param outputs: the network's, in the last of these updates
        :param returns: the targets of them all
        """
        self._updates += count
        self._rows += count * len(outputs)
        self._latest = outputs, returns

    def forget_outputs(self) -> None:
        """Call this when the head has changed what outputs mean."""
        self._latest = None

    def require_finite_loss(self) -> None:
        loss, gradient_norm = self._totals.tolist()
        require_finite("loss", loss)
        require_finite("gradient's norm", gradient_norm)

    @th.no_grad()
    def take(self, buffer: Any, timesteps: int) -> dict[str, float]:
        """The figures since the last call, by their keys in the log."""
        self.require_finite_loss()
        figures = self._policy.head.logs()
        noisy_layers = [layer for layer in self._policy.q_net.modules() if isinstance(layer, NoisyLinear)]
        for depth, layer in enumerate(noisy_layers):
            figures[f"sigma_{depth}"] = layer.weight_sigma.abs().mean().item()
        if self._updates:
            figures["loss"], figures["grad_norm"] = (self._totals / self._updates).tolist()
            figures["replay_ratio"] = self._rows / max(1, timesteps - self.logged_at)
            figures |= self._values_and_errors()
        if hasattr(buffer, "priority_quantiles") and buffer.size():
            figures["priority_p05"], figures["priority_p95"] = buffer.priority_quantiles([0.05, 0.95]).tolist()
        self.start_interval(timesteps)
        # With many envs the best games are the ones still running, so finished episodes lag the agent.
        live = {"rollout/live_rew_mean": float(self.live_returns.mean())}
        return {f"train/{name}": value for name, value in figures.items()} | live

    def _values_and_errors(self) -> dict[str, float]:
        """Over the latest batch alone, so that they cost the other updates nothing."""
        if self._latest is None:
            return {}
        outputs, returns = self._latest
        q_values = self._policy.head.mean(outputs)
        td_errors = returns.mean()[-len(q_values) :] - q_values
        return {"q_mean": q_values.mean().item(), "td_error": td_errors.abs().mean().item()}
