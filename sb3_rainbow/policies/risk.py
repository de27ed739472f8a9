"""Ranking actions by more than their mean return."""

from abc import ABC, abstractmethod

import torch as th

from sb3_rainbow.common import checks
from sb3_rainbow.common.parts import Part
from sb3_rainbow.heads import Returns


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
        running = returns.probabilities.gather(-1, order).cumsum(dim=-1).clamp(max=self.share)
        return th.linalg.vecdot(values, running.diff(dim=-1, prepend=th.zeros_like(running[..., :1]))) / self.share


RISKS: dict[str, type[Risk]] = {"neutral": Neutral, "cvar": CVaR}
