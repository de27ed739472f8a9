"""The histogram loss with Gaussian smoothing (Imani and White 2018; Farebrother et al. 2024)."""

import torch as th
from torch.nn import functional as F

from sb3_rainbow.common import checks
from sb3_rainbow.heads.base import Returns
from sb3_rainbow.heads.support import SupportHead


class HLGaussHead(SupportHead):
    """Learns the mean return as a classifier would: the target is a bell around the scalar TD target.

    :param sigma: the bell's standard deviation, in atoms
    """

    def __init__(
        self, n_atoms: int = 51, v_min: float | None = None, v_max: float | None = None, sigma: float = 0.75
    ) -> None:
        super().__init__(n_atoms, v_min, v_max)
        self.sigma = checks.positive_number("sigma", sigma)

    def histogram(self, targets: Returns) -> th.Tensor:
        support = self.support
        gap = support[1] - support[0]
        means = targets.mean().clamp(support[0], support[-1])[:, None]
        # The bell narrows near an end, where cutting it off would shift its mean. A fitted end is a return that occurs.
        room = th.minimum(means - support[0], support[-1] - means) + gap / 2
        sigmas = th.minimum(self.sigma * gap, room / 3)
        below_edge = th.special.ndtr((support[:-1] + gap / 2 - means) / sigmas)
        return F.pad(below_edge, (0, 1), value=1.0) - F.pad(below_edge, (1, 0))
