"""How RainbowDQN makes, fills and carries over a buffer: one of ours, or any other with SB3's interface."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from sb3_rainbow.buffers.prioritized import PrioritizedReplayBuffer
from sb3_rainbow.buffers.uniform import CompactReplayBuffer
from sb3_rainbow.common import checks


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
    buffer = kind(*arguments, **{name: value for name, value in offered.items() if name in taken} | given)
    set_returns(buffer, offered["gamma"], offered["n_steps"])
    return buffer


def refilled(new: Any, old: Any, with_priorities: bool = True) -> Any:
    """``new`` with the transitions of ``old``. A buffer that cannot hand them over must be taken as it is."""
    if hasattr(new, "set_contents") and hasattr(old, "get_contents"):
        new.set_contents(
            {key: each for key, each in old.get_contents().items() if with_priorities or key != "priorities"}
        )
    elif old.size():
        if (type(old), old.buffer_size) != (type(new), new.buffer_size):
            raise ValueError(f"A {type(old).__name__} cannot hand its transitions to a buffer of another kind or size.")
        old.device = new.device
        return old
    return new


def set_returns(buffer: Any, gamma: float, n_steps: int) -> None:
    if hasattr(buffer, "n_steps"):
        buffer.gamma, buffer.n_steps = gamma, n_steps
    elif n_steps > 1:
        raise ValueError(f"{type(buffer).__name__} has no n_steps, so it gives one-step returns: set n_steps=1.")


def mask_newest(buffer: Any, masks: np.ndarray) -> None:
    if not hasattr(buffer, "mask_newest"):
        raise ValueError(f"{type(buffer).__name__} cannot hold action masks: subclass CompactReplayBuffer.")
    buffer.mask_newest(masks)


def discard_newest(buffer: Any, envs: np.ndarray) -> None:
    if len(envs):
        if not hasattr(buffer, "discard_newest"):
            raise ValueError(f"{type(buffer).__name__} cannot leave out steps spent on resets: use a same-step env.")
        buffer.discard_newest(envs)


def missing(buffer: Any, learning_starts: int) -> int:
    """The transitions that may still be added without starting the updates. Below 0 once they have started."""
    return min(learning_starts, buffer.buffer_size * buffer.n_envs - 1) - buffer.size() * buffer.n_envs


def end_episodes(buffer: Any) -> None:
    """The envs are about to be reset from outside, and no n-step window may span that."""
    if hasattr(buffer, "end_episodes"):
        buffer.end_episodes()
    elif hasattr(buffer, "timeouts") and buffer.size():  # SB3's buffers.
        running = buffer.dones[buffer.pos - 1] == 0
        buffer.dones[buffer.pos - 1, running] = buffer.timeouts[buffer.pos - 1, running] = 1


def add_step(
    buffer: Any,
    observations: Any,
    new_observations: Any,
    actions: np.ndarray,
    rewards: np.ndarray,
    dones: np.ndarray,
    infos: Sequence[dict[str, Any]],
) -> None:
    """Store a step, with an ended episode's final observation in place of the next episode's first."""
    finals = {
        env: infos[env].get("raw_terminal_observation", infos[env]["terminal_observation"])
        for env in dones.nonzero()[0].tolist()
        if infos[env].get("terminal_observation") is not None
    }
    if not finals:
        buffer.add(observations, new_observations, actions, rewards, dones, infos)
        return
    with _rows_replaced(new_observations, finals) as next_observations:
        buffer.add(observations, next_observations, actions, rewards, dones, infos)


@contextmanager
def _rows_replaced(batch: Any, rows: dict[int, Any]) -> Iterator[Any]:
    """``batch`` with some envs' rows swapped for a while: copying 2048 boards would cost more than storing them."""
    if isinstance(batch, dict):
        with ExitStack() as parts:
            yield {
                key: parts.enter_context(_rows_replaced(part, {env: row[key] for env, row in rows.items()}))
                for key, part in batch.items()
            }
        return
    envs, values = list(rows), np.array(list(rows.values()))
    batch = np.require(batch, requirements="W")
    originals, batch[envs] = batch[envs], values.reshape(-1, *batch.shape[1:])
    try:
        yield batch
    finally:
        batch[envs] = originals
