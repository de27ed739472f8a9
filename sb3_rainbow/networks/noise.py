"""The random numbers of a pass through a Q-network. They are drawn beforehand, so that the pass is a plain function."""

from typing import NamedTuple

import torch as th


class Noise(NamedTuple):
    """Either part is None where nothing needs it."""

    layers: th.Tensor | None = None  # (draws, noise_size) for noisy layers. Rows are shared out among the draws.
    uniform: th.Tensor | None = None  # (rows, n_uniform) from 0 to 1, for a head that asks for random numbers.


NO_NOISE = Noise()


def factorised_noise(shape: tuple[int, ...], device: th.device) -> th.Tensor:
    """``f(x) = sign(x) * sqrt(|x|)`` of standard normals (Fortunato et al. 2018, equations 10 and 11)."""
    normals = th.randn(shape, device=device)
    return normals.abs().sqrt_().copysign_(normals)


def noise_for_each_row(rows: int, size: int, device: th.device) -> th.Tensor:
    """Shape (rows, size). Each row is an exact draw, and no weight gets the same number in two rows.

    The rows are overlapping windows on one fresh sequence. Drawing them apart, for thousands of games, would take a
    CPU longer than the layers do.
    """
    return factorised_noise((rows + size - 1,), device).unfold(0, size, 1)
