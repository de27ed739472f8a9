"""Preparing the next updates' batches and targets on a second core, while the present ones are trained on."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sb3_rainbow.common.threads import side_by_side
from sb3_rainbow.heads import Returns
from sb3_rainbow.networks import QNetwork
from sb3_rainbow.policies import RainbowPolicy
from sb3_rainbow.targets import Batch, Networks

_MAX_LAG = 4  # In updates.


class Lesson(NamedTuple):
    batch: Batch
    targets: Returns


class Lookahead:
    """A lesson is prepared one round before its update, on any number of cores, so that runs repeat exactly.

    Small batches and those on a GPU gain nothing from that, and are prepared just in time.
    """

    def __init__(self, policy: RainbowPolicy) -> None:
        self._policy = policy
        self._online: QNetwork | None = None  # The online network as it was when the round began.
        self.ready: list[Lesson] = []

    def forget(self) -> None:
        """Call this when the lessons' buffer or settings are no longer the model's."""
        self.ready = []

    def run_round(
        self, most: int, batch_size: int, prepare: Callable[[Networks], Lesson], update: Callable[[Lesson], Any]
    ) -> list[tuple[Lesson, Any]]:
        """Make from one to ``most`` updates. Returns their lessons and results."""
        policy = self._policy
        if not policy.is_worth_sharing(batch_size):
            lesson = prepare(Networks(policy, policy.q_net))
            return [(lesson, update(lesson))]

        count, online = min(most, _MAX_LAG), self._present_online()
        self.ready = [lesson for lesson in self.ready if len(lesson.batch.actions) == batch_size]
        self.ready += [prepare(Networks(policy, online)) for _ in range(count - len(self.ready))]
        lessons, self.ready = self.ready[:count], self.ready[count:]
        upcoming = [Networks(policy, online) for _ in lessons]
        results, prepared = side_by_side(lambda: list(map(update, lessons)), lambda: list(map(prepare, upcoming)))
        self.ready += prepared
        return list(zip(lessons, results, strict=True))

    def _present_online(self) -> QNetwork:
        if self._online is None:
            self._online = self._policy.frozen_copy()
        self._online.follow(self._policy.q_net, 1.0)
        return self._online
