"""The random numbers of noisy layers."""

import numpy as np
import torch as th

from sb3_rainbow.common.compiling import lean_kernel

_LEVELS = 4096


def _signed_root(values: th.Tensor) -> th.Tensor:
    return values.sign() * values.abs().sqrt()


_QUANTILES = _signed_root(th.special.ndtri((th.arange(_LEVELS) + 0.5) / _LEVELS)).float().numpy()


@lean_kernel
def _fill(seed: int, quantiles: np.ndarray, out: np.ndarray) -> None:
    state = np.uint64(seed)
    for group in range(len(out)):
        state += np.uint64(0x9E3779B97F4A7C15)  # SplitMix64; each draw gives four indices.
        bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        for i in range(4):
            out[group, i] = quantiles[(bits >> np.uint64(16 * i)) & np.uint64(_LEVELS - 1)]


class Noise:
    """A stream of draws, passed to each forward call: ``module.training`` cannot say this, as SB3 acts in eval mode.

    It takes its seed from torch's generator when it is made, so another thread can use it and the run still repeats.

    :param per_row: give each row of a batch its own draw; otherwise a batch shares one
    """

    def __init__(self, per_row: bool = False) -> None:
        self.per_row = per_row
        self._seed = int(th.randint(2**62, ()))

    def draw(self, rows: int, columns: int, device: th.device) -> th.Tensor:
        """``sign(x) * sqrt(|x|)`` of fresh standard normals."""
        if device.type != "cpu":
            return _signed_root(th.randn(rows, columns, device=device))
        # On a CPU, th.randn for 2048 games takes longer than the layers do. A table of quantiles does not.
        out = np.empty((-(-rows * columns // 4), 4), np.float32)
        self._seed += 1
        _fill(self._seed, _QUANTILES, out)
        return th.from_numpy(out.reshape(-1)[: rows * columns].reshape(rows, columns))
