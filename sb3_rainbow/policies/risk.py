"""Ranking actions by more than their mean return."""

from abc import ABC, abstractmethod

import torch as th

from sb3_rainbow.common import checks
from sb3_rainbow.common.parts import Part
from sb3_rainbow.heads import Returns

_MAX_EXPONENT = 80  # float32 overflows at 88.


class Risk(Part, ABC):
    """It picks the actions that are played, and those that the targets bootstrap from."""

    @abstractmethod
    def __call__(self, returns: Returns) -> th.Tensor:
        """A score for each distribution. The last dimension holds its points."""


class Neutral(Risk):
    """The mean return."""

    def __call__(self, returns: Returns) -> th.Tensor:
        return returns.mean()


class CVaR(Risk):
    """The mean of the worst ``share`` of returns: the conditional value at risk."""

    def __init__(self, share: float = 0.25) -> None:
        self.share = checks.positive_number("share", share, 1)

    def __call__(self, returns: Returns) -> th.Tensor:
        values, order = returns.values.sort(dim=-1)
        mass_so_far = returns.probabilities.gather(-1, order).cumsum(dim=-1).clamp(max=self.share)
        masses = mass_so_far.diff(dim=-1, prepend=th.zeros_like(mass_so_far[..., :1]))
        return th.linalg.vecdot(values, masses) / self.share


class Entropic(Risk):
    """The sure return that is worth as much under an exponential utility: ``-scale * log E[exp(-return / scale)]``.

    It weighs even a tiny chance of a return far below the mean, and tends to the mean as ``scale`` grows.

    :param scale: in units of reward; the smaller, the more cautious
    """

    def __init__(self, scale: float = 1.0) -> None:
        self.scale = checks.positive_number("scale", scale)

    def __call__(self, returns: Returns) -> th.Tensor:
        exponents = returns.probabilities.log() - returns.values / self.scale
        return -self.scale * exponents.logsumexp(dim=-1)


class CappedEntropic(Risk):
    """As :class:`Entropic`, but no return counts as more than ``depth`` below the mean.

    A network cannot tell a chance of 1e-5 from none. Where the mean is high, that error would decide every move.
    """

    def __init__(self, scale: float = 1.5, depth: float = 9.0) -> None:
        self.scale = checks.positive_number("scale", scale)
        self.depth = checks.positive_number("depth", depth)
        if self.depth > _MAX_EXPONENT * self.scale:
            raise ValueError(f"depth={depth} is over {_MAX_EXPONENT} times scale={scale}: use Entropic, with no cap.")

    def __call__(self, returns: Returns) -> th.Tensor:
        mean = returns.mean()
        shortfalls = (mean.unsqueeze(-1) - returns.values).clamp_(max=self.depth)
        disutilities = shortfalls.div_(self.scale).exp_()
        return mean - self.scale * th.linalg.vecdot(returns.probabilities, disutilities).log()


RISKS: dict[str, type[Risk]] = {
    "neutral": Neutral,
    "cvar": CVaR,
    "entropic": Entropic,
    "capped_entropic": CappedEntropic,
}
