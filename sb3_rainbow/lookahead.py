"""Preparing updates ahead of time: several in one batch, and on a second core while the present ones are made."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_rainbow.common.threads import side_by_side
from sb3_rainbow.heads import Returns
from sb3_rainbow.networks import QNetwork
from sb3_rainbow.policies import RainbowPolicy
from sb3_rainbow.targets import Batch, Networks

_MAX_LAG = 8  # In updates.
_MAX_ROWS = 1024  # In one pass. More would fall out of the cache.


class Lesson(NamedTuple):
    """All that an update needs."""

    batch: Batch
    returns: Returns
    targets: Any  # The returns, as the head has encoded them.


def dealt(value: Any, hands: int) -> list[Any]:
    """Rows dealt out in turn, through tuples and dicts, so that each share of a stratified sample is stratified."""
    if hands == 1:
        return [value]
    if isinstance(value, th.Tensor):
        return list(value.unflatten(0, (-1, hands)).unbind(1))
    if isinstance(value, np.ndarray | list):
        return [value[hand::hands] for hand in range(hands)]
    if isinstance(value, dict):
        return [dict(zip(value, share, strict=True)) for share in dealt(tuple(value.values()), hands)]
    if isinstance(value, tuple):
        shares = zip(*(dealt(part, hands) for part in value), strict=True)
        return list(map(getattr(value, "_make", tuple), shares))
    return [value] * hands


class Lookahead:
    """How far ahead a lesson is prepared depends on the settings alone, so runs repeat on any number of cores."""

    def __init__(self, policy: RainbowPolicy) -> None:
        self._policy = policy
        self._online: QNetwork | None = None  # The online network as it was when the round began.
        self.ready: list[Lesson] = []

    def forget(self) -> None:
        """Call this when the lessons' buffer or head is no longer the model's."""
        self.ready = []

    def run_round(
        self,
        most: int,
        batch_size: int,
        max_lag: int,
        prepare: Callable[[Networks], Lesson],
        update: Callable[[Lesson], Any],
    ) -> list[tuple[Lesson, Any]]:
        """Make from one to ``most`` updates. Returns their lessons and results.

        :param prepare: gives one lesson with the rows of ``networks.updates`` updates
        """
        policy = self._policy
        if self.ready and len(self.ready[0].batch.actions) != batch_size:
            self.forget()
        lag = max(1, min(max_lag, _MAX_LAG))
        block = 1 if policy.has_large_operations(batch_size) else max(1, min(lag, _MAX_ROWS // batch_size))

        def networks_for(count: int, online: QNetwork) -> list[Networks]:
            return [Networks(policy, online, min(block, count - first)) for first in range(0, count, block)]

        def lessons_by(blocks: list[Networks]) -> list[Lesson]:
            return [lesson for networks in blocks for lesson in dealt(prepare(networks), networks.updates)]

        if not policy.is_worth_sharing(batch_size):
            self.ready = self.ready or lessons_by(networks_for(block, policy.q_net))
            lesson = self.ready.pop(0)
            return [(lesson, update(lesson))]

        count, online = min(most, lag), self._present_online()
        self.ready += lessons_by(networks_for(count - len(self.ready), online))
        lessons, self.ready, upcoming = self.ready[:count], self.ready[count:], networks_for(count, online)
        results, prepared = side_by_side(lambda: list(map(update, lessons)), lambda: lessons_by(upcoming))
        self.ready += prepared
        return list(zip(lessons, results, strict=True))

    def _present_online(self) -> QNetwork:
        if self._online is None:
            self._online = self._policy.frozen_copy()
        self._online.follow(self._policy.q_net, 1.0)
        return self._online
