"""Heads that give logits over evenly spaced returns, and fit that support to an env whose range nobody has stated."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch as th
from torch import nn

from sb3_rainbow.heads.base import Evidence, Head, Returns

_CLIPPED_MASS_ALLOWED = 0.005
_GROWTH = 0.4  # An end that clips moves out by this share of the support's width.
_OUTLYING = 8  # A reward this many times the others' range is an outlier, until it has come in this many steps:
_CONFIRMATIONS = 3
_PATIENCE = 20  # Checks in a row that must find the support _OUTLYING times too wide, before it shrinks.


class SupportHead(Head):
    """A subclass writes :meth:`histogram`. An end that is given as None follows the returns."""

    support: th.Tensor

    def __init__(self, n_atoms: int = 51, v_min: float | None = None, v_max: float | None = None) -> None:
        super().__init__()
        self.outputs_per_action, self.stated = n_atoms, (v_min, v_max)
        self.register_buffer("support", th.linspace(*obeying(-1.0, 1.0, *self.stated), n_atoms))
        self.is_fitted = False
        self.reach = [0.0, 0.0]  # How far below and above 0 the rewards so far could add up to.
        self.slack = 0  # Checks in a row that have found the support far too wide.
        self._clipped: list[list[float]] = []  # Each check's mass below and above the support, since the last log.

    @abstractmethod
    def histogram(self, targets: Returns) -> th.Tensor:
        """The probabilities to train towards, in shape (batch, atoms)."""

    def distribution(self, outputs: th.Tensor) -> Returns:
        return Returns(self.support.expand_as(outputs), outputs.softmax(dim=-1))

    def mean(self, outputs: th.Tensor) -> th.Tensor:
        return outputs.softmax(dim=-1) @ self.support

    def encode(self, returns: Returns) -> tuple[th.Tensor, th.Tensor]:
        wanted = self.histogram(returns)
        return wanted, th.linalg.vecdot(wanted, wanted.clamp(min=1e-30).log_())

    def loss(self, outputs: th.Tensor, targets: tuple[th.Tensor, th.Tensor]) -> th.Tensor:
        """KL(target || prediction), which is also Rainbow's priority."""
        wanted, negative_entropy = targets
        return negative_entropy - th.linalg.vecdot(wanted, outputs.log_softmax(dim=1))

    def initial_bias(self) -> th.Tensor:
        """Expect returns near 0, not the middle of the support."""
        low, high = self._ends()
        return -12 * (self.support - min(max(0, low), high)).abs() / (high - low)

    def adapt(self, evidence: Evidence, output_layers: Sequence[nn.Module]) -> bool:
        (low, high), (least, most) = self._ends(), trusted_range(evidence.stored_rewards())
        if not self.is_fitted:
            self.is_fitted = least < most
            return self.is_fitted and self._move(least, most, output_layers)

        returns = (*evidence.targets, evidence.rewards[:, 0], evidence.discounts[:, 0])
        values, masses, rewards, discounts = (each.cpu().numpy().astype(float) for each in returns)
        trusted = np.abs(rewards) <= max(-least, most) * evidence.n_steps * 1.001
        if not trusted.any():
            return False
        values, masses, means = values[trusted], masses[trusted], (values * masses).sum(axis=1)[trusted]
        forever = (rewards / np.maximum(1 - discounts, 1e-9))[trusted]
        self.reach = np.maximum(self.reach, [-forever.min(), forever.max()]).astype(np.float32).tolist()
        width = high - low
        outside = values < low - 1e-4 * width, values > high + 1e-4 * width
        clipped = [float((masses * side).sum(axis=1).mean()) for side in outside]
        self._clipped.append(clipped)

        used = min(least, means.min()), max(most, means.max())
        self.slack = self.slack + 1 if 0 < _OUTLYING * (used[1] - used[0]) < width else 0
        if self.slack >= _PATIENCE:  # Whatever stretched it has gone from replay.
            self.slack, self.reach = 0, [0.0, 0.0]
            return self._move(max(low, 2 * used[0]), min(high, 2 * used[1]), output_layers)
        low = -max(_wider_end(-low, width, clipped[0], -means.min(), self.reach[0]), -least if least else -np.inf)
        high = max(_wider_end(high, width, clipped[1], means.max(), self.reach[1]), most if most else -np.inf)
        return self._move(low, high, output_layers)

    def set_range(self, v_min: float | None, v_max: float | None, output_layers: Sequence[nn.Module]) -> bool:
        self.stated = v_min, v_max
        low, high = self._ends()
        return self._move(low, high, output_layers)

    def logs(self) -> dict[str, float]:
        logs = dict(zip(("v_min", "v_max"), self._ends(), strict=True))
        if self._clipped:
            logs["clipped_low"], logs["clipped_high"] = np.mean(self._clipped, axis=0).tolist()
        self._clipped = []
        return logs

    def _ends(self) -> list[float]:
        return self.support[:: len(self.support) - 1].tolist()

    def _move(self, low: float, high: float, output_layers: Sequence[nn.Module]) -> bool:
        """Move the ends that were not stated, and keep what the networks have learned."""
        ends = obeying(low, high, *self.stated)
        if np.array(ends, np.float32).tolist() == self._ends():
            return False
        moved = th.linspace(*ends, len(self.support), device=self.support.device)
        for layer in output_layers:
            move_atoms(layer, self.support, moved)
        self.support.copy_(moved)
        return True

    def get_extra_state(self) -> th.Tensor:
        return th.tensor([self.is_fitted, self.slack, *self.reach], dtype=th.float32)

    def set_extra_state(self, state: th.Tensor) -> None:
        is_fitted, slack, *self.reach = state.tolist()
        self.is_fitted, self.slack = bool(is_fitted), int(slack)


def obeying(low: float, high: float, v_min: float | None, v_max: float | None) -> tuple[float, float]:
    """The ends ``low`` and ``high``, except where others are stated."""
    if v_min is None:
        return low if v_max is None or v_max > low else v_max - (high - low), high if v_max is None else v_max
    if v_max is None:
        return v_min, high if high > v_min else v_min + (high - low)
    return v_min, v_max


def trusted_range(rewards: np.ndarray) -> tuple[float, float]:
    """The range of 0 and these rewards of shape (vector steps, envs), without outliers that have not come again."""
    sides = [-rewards.min(axis=1), rewards.max(axis=1)]  # By step, as one fault can strike many envs at once.
    confirmed = []
    for side in map(np.copy, sides):
        for _ in range(min(_CONFIRMATIONS, len(side)) - 1):
            side[side.argmax()] = 0
        confirmed.append(side.max(initial=0))
    limit = _OUTLYING * sum(confirmed) or np.inf
    below, above = (float(side.max(initial=0, where=side <= limit)) for side in sides)
    return -below, above


def _wider_end(end: float, width: float, clipped: float, furthest_mean: float, furthest_return: float) -> float:
    """Where the high end should move to; negate everything for the low end.

    It moves when the targets lose mass there on average, or when even one target's mean lies past it.
    It never passes the furthest return that the rewards could add up to.
    """
    if clipped <= _CLIPPED_MASS_ALLOWED and furthest_mean <= end:
        return end
    wanted = min(max(end + _GROWTH * width, furthest_mean), furthest_return)
    return wanted if wanted > end + 1e-4 * width else end


def neighbours(returns: th.Tensor, support: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """For each return, clamped to the support: the atom below it, and the share due to the next one."""
    last, low = len(support) - 1, support[0]
    position = (returns - low).mul_(last / (support[-1] - low)).clamp_(0, last)
    # Capped, so that a return on the top atom gives that atom a share of 1, and NaN indexes nothing outside.
    below = position.int().clamp_(0, last - 1)
    return below.long(), position.sub_(below)


@th.no_grad()
def move_atoms(output_layer: nn.Module, old: th.Tensor, new: th.Tensor) -> None:
    """Rewrite a layer so that it gives about the same distributions over the ``new`` support.

    Each new atom's logit interpolates the old logits at its return, which is linear in the layer's rows.
    """
    below, upper_share = neighbours(new, old)
    atoms_outside = (new - new.clamp(old[0], old[-1])).abs() / (new[1] - new[0])
    for name, parameter in output_layer.named_parameters():
        rows = parameter.view(len(parameter) // len(old), len(old), -1)  # (streams, atoms, inputs)
        rows.copy_(th.lerp(rows[:, below], rows[:, below + 1], upper_share[:, None]))
        if name == "bias":
            rows -= (3 * atoms_outside).clamp(max=6)[:, None]  # New ground starts out unlikely.
