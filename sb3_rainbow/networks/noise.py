"""The random numbers of noisy layers."""

import numpy as np
import torch as th

from sb3_rainbow.common.compiling import kernel

_LEVELS = 4096


def _signed_root(values: th.Tensor) -> th.Tensor:
    return values.sign() * values.abs().sqrt()


_QUANTILES = _signed_root(th.special.ndtri((th.arange(_LEVELS) + 0.5) / _LEVELS)).float().numpy()


@kernel
def _draw(seed: int, quantiles: np.ndarray, rows: int, columns: int) -> np.ndarray:
    state, out = np.uint64(seed), np.empty(((rows * columns + 3) // 4, 4), np.float32)
    for group in range(len(out)):
        state += np.uint64(0x9E3779B97F4A7C15)  # SplitMix64; each draw gives four indices.
        bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        for i in range(4):
            out[group, i] = quantiles[(bits >> np.uint64(16 * i)) & np.uint64(_LEVELS - 1)]
    return out.reshape(-1)[: rows * columns].reshape(rows, columns)


class Noise:
    """A stream of draws, passed to each forward call: ``module.training`` cannot say this, as SB3 acts in eval mode.

    It takes its seed from torch's generator when it is made, so another thread can use it and the run still repeats.

    :param groups: how many draws a batch gets, with row ``i`` in group ``i % groups``; None for one in each row
    """

    def __init__(self, groups: int | None = 1) -> None:
        self.groups = groups
        self._seed = int(th.randint(2**62, ()))

    def draw(self, rows: int, columns: int, device: th.device) -> th.Tensor:
        """``sign(x) * sqrt(|x|)`` of fresh standard normals."""
        if device.type != "cpu":
            return _signed_root(th.randn(rows, columns, device=device))
        # On a CPU, th.randn for 2048 games takes longer than the layers do. A table of quantiles does not.
        self._seed += 1
        return th.from_numpy(_draw(self._seed, _QUANTILES, rows, columns))
