"""Fitting the C51 support to an env whose range of returns nobody has stated."""

import torch as th
from torch import nn

from sb3_rainbow.distributional import neighbours
from sb3_rainbow.values import Reach

CHECK_EVERY_UPDATES = 25
_CLIPPED_MASS_ALLOWED = 0.005
_GROWTH = 0.4  # An end that clips moves out by this share of the support's width.


def first_ends(low: float, high: float, v_min: float | None, v_max: float | None) -> tuple[float, float]:
    """A support that spans 0 and the rewards from ``low`` to ``high``, except where its ends are stated."""
    low, high = min(low, 0.0), max(high, 0.0)
    if v_min is None:
        return low if v_max is None or v_max > low else v_max - (high - low), high if v_max is None else v_max
    if v_max is None:
        return v_min, high if high > v_min else v_min + (high - low)
    return v_min, v_max


def widened_ends(reach: Reach, v_min: float | None, v_max: float | None) -> tuple[float, float]:
    """The support's ends, each moved out if it clips the targets and was not stated."""
    low, high, width = reach.v_min, reach.v_max, reach.v_max - reach.v_min
    if v_min is None:
        low = -_wider_end(-low, width, reach.clipped_low, -reach.lowest_mean, -reach.lowest_return)
    if v_max is None:
        high = _wider_end(high, width, reach.clipped_high, reach.highest_mean, reach.highest_return)
    return low, high


def _wider_end(end: float, width: float, clipped: float, furthest_mean: float, furthest_return: float) -> float:
    """Where the high end should move to; negate everything for the low end.

    It moves when the targets lose mass there on average, or when even one target's mean lies past it
    (a rare, large reward). It never passes the furthest return that the rewards could add up to.
    """
    if clipped <= _CLIPPED_MASS_ALLOWED and furthest_mean <= end:
        return end
    wanted = min(max(end + _GROWTH * width, furthest_mean), furthest_return)
    return wanted if wanted > end + 1e-4 * width else end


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
