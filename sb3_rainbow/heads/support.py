"""Heads that give logits over evenly spaced returns, and fit that support to an env whose range nobody has stated."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch as th
from torch import nn

from sb3_rainbow.common.devices import to_numpy
from sb3_rainbow.heads.base import Evidence, Head, Returns

_CLIPPED_MASS_ALLOWED = 0.005
_GROWTH = 0.4  # An end that clips moves out by this share of the support's width.
_GLITCH = 1000  # A reward over this many times the others' range counts only once it has come in a second step.
_TOO_WIDE = 8  # A support this many times as wide as the returns shrinks,
_PATIENCE = 20  # once this many checks in a row have found it so.


class SupportHead(Head):
    """A subclass writes :meth:`histogram`. An end that is given as None follows the returns."""

    support: th.Tensor
    bookkeeping = ("stated", "is_fitted", "reach", "slack", "_clipped")  # No CUDA graph depends on these.

    def __init__(self, n_atoms: int = 51, v_min: float | None = None, v_max: float | None = None) -> None:
        super().__init__()
        self.outputs_per_action = n_atoms
        self.stated = v_min, v_max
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
        nearest_to_zero = min(max(0, low), high)
        return -12 * (self.support - nearest_to_zero).abs() / (high - low)

    def adapt(self, evidence: Evidence, output_layers: Sequence[nn.Module]) -> bool:
        least_reward, most_reward = trusted_range(evidence.reward_extremes())
        taken_off, added = evidence.reward_margins
        least_reward -= taken_off
        most_reward += added
        if not self.is_fitted:
            self.is_fitted = least_reward < most_reward
            return self.is_fitted and self._move(least_reward, most_reward, output_layers)

        low, high = self._ends()
        width = high - low
        values, masses = to_numpy(evidence.targets)
        mass_below = (masses * (values < low - 1e-4 * width)).sum(axis=1)
        mass_above = (masses * (values > high + 1e-4 * width)).sum(axis=1)
        self._clipped.append([mass_below.mean(), mass_above.mean()])

        rewards = to_numpy(evidence.rewards)[:, 0].astype(float)
        discounts = to_numpy(evidence.discounts)[:, 0].astype(float)
        trusted = np.abs(rewards) <= max(-least_reward, most_reward) * evidence.n_steps * 1.001
        if not trusted.any():
            return False
        means = (values * masses).sum(axis=1, dtype=float)[trusted]
        # What each reward would add up to, if it came at every step for ever.
        horizons = 1 / np.maximum(1 - discounts, 1e-9)
        lowest_sum = ((rewards - taken_off) * horizons)[trusted].min()
        highest_sum = ((rewards + added) * horizons)[trusted].max()
        reach = np.maximum(self.reach, [-lowest_sum, highest_sum])
        self.reach = reach.astype(np.float32).tolist()  # As it is saved, so that a resume is exact.

        lowest_used = min(least_reward, means.min())
        highest_used = max(most_reward, means.max())
        is_too_wide = 0 < _TOO_WIDE * (highest_used - lowest_used) < width
        self.slack = self.slack + 1 if is_too_wide else 0
        if self.slack >= _PATIENCE:  # Whatever stretched it has gone from replay.
            self.slack = 0
            self.reach = [0.0, 0.0]
            return self._move(max(low, 2 * lowest_used), min(high, 2 * highest_used), output_layers)

        low = -_wider_end(-low, width, mass_below[trusted].mean(), -means.min(), self.reach[0])
        high = _wider_end(high, width, mass_above[trusted].mean(), means.max(), self.reach[1])
        # A reward in replay is taken in even if no sample has held it yet.
        low = min(low, least_reward) if least_reward else low
        high = max(high, most_reward) if most_reward else high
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
        self.is_fitted = bool(is_fitted)
        self.slack = int(slack)


def obeying(low: float, high: float, v_min: float | None, v_max: float | None) -> tuple[float, float]:
    """The ends ``low`` and ``high``, except where others are stated."""
    width = high - low
    if v_min is not None and v_max is not None:
        return v_min, v_max
    if v_min is not None:
        return v_min, (high if high > v_min else v_min + width)
    if v_max is not None:
        return (low if low < v_max else v_max - width), v_max
    return low, high


def trusted_range(reward_extremes: np.ndarray) -> tuple[float, float]:
    """The range of 0 and the rewards, less a lone one so far out that it would leave the others no atoms.

    :param reward_extremes: each step's lowest and highest reward. By step, as one fault can strike many envs at once.
    """
    lowest, highest = reward_extremes
    below, second_below = _two_largest(-lowest)
    above, second_above = _two_largest(highest)
    range_of_others = second_below + second_above
    limit = _GLITCH * range_of_others if range_of_others else np.inf
    if below > limit:
        below = second_below
    if above > limit:
        above = second_above
    return -below, above


def _two_largest(values: np.ndarray) -> tuple[float, float]:
    """Neither is below 0."""
    place = values.argmax()
    second = max(values[:place].max(initial=0), values[place + 1 :].max(initial=0))
    return max(0.0, float(values[place])), float(second)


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
    last = len(support) - 1
    low = support[0]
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
