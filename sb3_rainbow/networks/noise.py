"""The random numbers of noisy layers (Fortunato et al. 2018)."""

import torch as th


def factorised_noise(shape: tuple[int, ...], device: th.device) -> th.Tensor:
    """``f(x) = sign(x) * sqrt(|x|)`` of independent standard normals, as in the paper's equations 10 and 11."""
    normals = th.randn(shape, device=device)
    return normals.abs().sqrt_().copysign_(normals)


def noise_for_each_row(rows: int, size: int, device: th.device) -> th.Tensor:
    """Shape (rows, size). Each row is an exact draw, and no weight gets the same number in two rows.

    The rows are overlapping windows on one fresh sequence. Drawing them apart, for thousands of games, would take a
    CPU longer than the layers do.
    """
    return factorised_noise((rows + size - 1,), device).unfold(0, size, 1)
