"""How RainbowDQN makes, fills and samples a buffer: one of ours, or any other with SB3's interface."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecNormalize

from sb3_rainbow.buffers.prioritized import PrioritizedReplayBuffer
from sb3_rainbow.buffers.uniform import CompactReplayBuffer, Transitions
from sb3_rainbow.common import checks
from sb3_rainbow.common.trees import join_rows


class Replay(NamedTuple):
    """A buffer of any kind, as training reads it."""

    buffer: Any
    normaliser: VecNormalize | None
    gamma: float
    n_steps: int
    is_prioritized: bool
    uses_masks: bool

    def sample(self, n_batches: int, batch_size: int) -> tuple[Transitions, Any]:
        """Several batches, one after the other, with actions counted from 0; and the indices of each batch."""
        indices: Any
        if _is_unchanged(self.buffer.sample, CompactReplayBuffer.sample):
            transitions, indices = self.buffer.sample_batches(n_batches, batch_size, self.normaliser)
            indices = indices.reshape(n_batches, batch_size)
        else:
            samples = [self.buffer.sample(batch_size, env=self.normaliser) for _ in range(n_batches)]
            transitions = self._joined(samples)
            indices = [getattr(sample, "indices", None) for sample in samples]
        if not self.uses_masks:
            transitions = transitions._replace(next_masks=None, masks=None)
        return transitions._replace(actions=transitions.actions - int(self.buffer.action_space.start)), indices

    def _joined(self, samples: list[Any]) -> Transitions:
        """SB3's own samples have no weights, and no discounts unless they are n-step."""

        def joined(*names: str) -> Any:
            return join_rows([getattr(sample, name, None) for name in names for sample in samples])

        rewards = joined("rewards").float()
        discounts = joined("discounts")
        weights = joined("weights")
        return Transitions(
            observations=joined("observations", "next_observations"),
            actions=joined("actions").flatten().long(),
            rewards=rewards,
            discounts=((1 - joined("dones")) * (self.gamma if discounts is None else discounts)).float(),
            next_masks=joined("next_masks"),
            masks=joined("masks"),
            weights=th.ones_like(rewards[:, 0]) if weights is None else weights.flatten().float(),
        )

    def update_priorities(self, indices: Any, priorities: np.ndarray) -> None:
        """Both have an entry for each batch."""
        if isinstance(indices, np.ndarray):
            self.buffer.update_priorities(indices.ravel(), priorities.ravel())
        else:
            for batch_indices, batch_priorities in zip(indices, priorities, strict=True):
                self.buffer.update_priorities(batch_indices, batch_priorities)

    def reward_extremes(self) -> np.ndarray:
        """The lowest and the highest reward of each stored step, as training sees them, in shape (2, steps)."""
        if _is_unchanged(self.buffer.add, CompactReplayBuffer.add):
            extremes = self.buffer.reward_extremes()
        else:
            rewards = self.buffer.rewards[: self.buffer.size()]
            extremes = np.stack([rewards.min(axis=1), rewards.max(axis=1)])
        return extremes if self.normaliser is None else self.normaliser.normalize_reward(extremes)


def _is_unchanged(method: Callable[..., Any], ours: Callable[..., Any]) -> bool:
    """A faster call may stand in for our own method, but never for one that the user has written."""
    return getattr(method, "__func__", None) is ours


def make_buffer(kind: type | None, prioritized: bool, *arguments: Any, offered: dict[str, Any], **given: Any) -> Any:
    """:param offered: keywords that the class gets if it takes them"""
    wanted = PrioritizedReplayBuffer if prioritized else CompactReplayBuffer
    kind = kind or wanted
    if hasattr(kind, "update_priorities") != prioritized:
        raise ValueError(
            f"replay_buffer_class={kind.__name__} does not go with prioritized={prioritized}: "
            f"use {wanted.__name__}, or a class {'with' if prioritized else 'without'} update_priorities()."
        )
    taken = checks.parameters_of(kind)
    if issubclass(kind, CompactReplayBuffer):  # These always store each observation once.
        taken -= {"optimize_memory_usage"}
    keywords = {name: value for name, value in offered.items() if name in taken}
    buffer = kind(*arguments, **keywords | given)
    set_returns(buffer, offered["gamma"], offered["n_steps"])
    return buffer


def refilled(new: Any, old: Any, with_priorities: bool = True) -> Any:
    """``new`` with the transitions of ``old``. A buffer that cannot hand them over must be taken as it is."""
    if hasattr(new, "set_contents") and hasattr(old, "get_contents"):
        contents = old.get_contents()
        if not with_priorities:
            contents.pop("priorities", None)
        new.set_contents(contents)
    elif old.size():
        if (type(old), old.buffer_size) != (type(new), new.buffer_size):
            raise ValueError(f"A {type(old).__name__} cannot hand its transitions to a buffer of another kind or size.")
        old.device = new.device
        return old
    return new


def set_returns(buffer: Any, gamma: float, n_steps: int) -> None:
    if hasattr(buffer, "n_steps"):
        buffer.gamma = gamma
        buffer.n_steps = n_steps
    elif n_steps > 1:
        raise ValueError(f"{type(buffer).__name__} has no n_steps, so it gives one-step returns: set n_steps=1.")


def mask_newest(buffer: Any, next_masks: np.ndarray, masks: np.ndarray) -> None:
    if not hasattr(buffer, "mask_newest"):
        raise ValueError(f"{type(buffer).__name__} cannot hold action masks: subclass CompactReplayBuffer.")
    buffer.mask_newest(next_masks, masks)


def discard_newest(buffer: Any, envs: np.ndarray) -> None:
    if len(envs):
        if not hasattr(buffer, "discard_newest"):
            raise ValueError(f"{type(buffer).__name__} cannot leave out steps spent on resets: use a same-step env.")
        buffer.discard_newest(envs)


def cut_windows(buffer: Any, envs: np.ndarray, is_required: bool) -> None:
    if hasattr(buffer, "cut_windows"):
        buffer.cut_windows(envs)
    elif is_required:
        raise ValueError(f"{type(buffer).__name__} cannot cut its n-step windows: leave cut_n_steps out.")


def stored(buffer: Any) -> int:
    """In transitions. SB3's ``size()`` counts vector steps."""
    return buffer.size() * buffer.n_envs


def warm_up(buffer: Any, learning_starts: int) -> int:
    """Updates start once there are more transitions than this: ``learning_starts``, or a full buffer."""
    return min(learning_starts, buffer.buffer_size * buffer.n_envs - 1)


def end_episodes(buffer: Any) -> None:
    """The envs are about to be reset from outside, and no n-step window may span that."""
    if hasattr(buffer, "end_episodes"):
        buffer.end_episodes()
    elif hasattr(buffer, "timeouts") and buffer.size():  # SB3's buffers.
        running = buffer.dones[buffer.pos - 1] == 0
        buffer.dones[buffer.pos - 1, running] = 1
        # Where it stores each observation once, the reset overwrites the one to bootstrap from.
        buffer.timeouts[buffer.pos - 1, running] = not buffer.optimize_memory_usage


class Step(NamedTuple):
    """What one vector step gave, beside its observations."""

    actions: np.ndarray
    rewards: np.ndarray
    dones: np.ndarray
    infos: Sequence[dict[str, Any]]


def takes_bits(buffer: Any) -> bool:
    """Whether :func:`add_packed_step` can stand in for :func:`add_step`, given binary observations."""
    return _is_unchanged(buffer.add, CompactReplayBuffer.add) and not buffer.stacking


def add_packed_step(buffer: Any, bits: np.ndarray, new_bits: np.ndarray, finals: dict[int, Any], step: Step) -> None:
    if finals:
        new_bits = new_bits.copy()
        new_bits[list(finals)] = buffer.codec.encode(list(finals.values()), len(finals))
    buffer.add_encoded(bits, new_bits, *step)


def add_step(buffer: Any, observations: Any, new_observations: Any, finals: dict[int, Any], step: Step) -> None:
    if not finals:
        buffer.add(observations, new_observations, *step)
        return
    with _rows_replaced(new_observations, finals) as next_observations:
        buffer.add(observations, next_observations, *step)


@contextmanager
def _rows_replaced(batch: Any, rows: dict[int, Any]) -> Iterator[Any]:
    """``batch`` with some envs' rows swapped for a while: copying thousands would cost more than storing them."""
    if isinstance(batch, dict):
        with ExitStack() as parts:
            yield {
                key: parts.enter_context(_rows_replaced(part, {env: row[key] for env, row in rows.items()}))
                for key, part in batch.items()
            }
        return
    envs = list(rows)
    batch = np.require(batch, requirements="W")
    originals = batch[envs]
    values = np.array(list(rows.values())).reshape(-1, *batch.shape[1:])
    was_unnormalised = values.dtype.kind == "f" and batch.dtype.kind != "f"  # Then 1 may have come back as 0.9999.
    batch[envs] = np.rint(values) if was_unnormalised else values
    try:
        yield batch
    finally:
        batch[envs] = originals
