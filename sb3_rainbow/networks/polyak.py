"""Networks that follow the online one's weights: the target network, and the running average."""

import torch as th
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from sb3_rainbow.common.counting import passes_a_multiple

_EARLY_SHARE = 0.1  # Early in a run, the average covers about this share of the updates so far.
_SAMPLES = 16  # The weights change little in one update, so the average takes in only this many sets over its span.


@th.no_grad()
def polyak_update(source: nn.Module, follower: nn.Module, share: float) -> None:
    """Move ``follower`` this share of the way to the weights of ``source``, and take its running statistics whole."""
    move_towards = get_ema_multi_avg_fn(decay=1 - share)
    move_towards(list(follower.parameters()), list(source.parameters()), None)
    copy_buffers(source, follower)


@th.no_grad()
def copy_buffers(source: nn.Module, follower: nn.Module) -> None:
    for own, theirs in zip(follower.buffers(), source.buffers(), strict=True):
        own.copy_(theirs)


class RunningAverage(nn.Module):
    """The pace of an exponential average of weights.

    It is a module only so that its count is saved with those weights.
    """

    bookkeeping = ("updates",)  # No CUDA graph depends on it.

    def __init__(self) -> None:
        super().__init__()
        self.updates = 0  # How many it has taken in. At 0, the averaged network means nothing yet.

    def advance(self, new_updates: int, horizon: int) -> float:
        """Count the updates, and return the share of the way that the average is to move now, which may be 0.

        :param horizon: about how many of the latest updates the average covers
        """
        covered = min(horizon, _EARLY_SHARE * self.updates)
        stride = max(1, int(covered // _SAMPLES))
        is_due = passes_a_multiple(self.updates, self.updates + new_updates, stride)
        self.updates += new_updates
        taken_in = max(new_updates, stride)
        return taken_in / max(taken_in, covered) if is_due else 0.0

    def get_extra_state(self) -> th.Tensor:
        return th.tensor(self.updates)

    def set_extra_state(self, state: th.Tensor) -> None:
        self.updates = int(state)
