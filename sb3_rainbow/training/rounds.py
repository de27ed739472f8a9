"""The host's work around the learner: sampling, writing priorities back, and the copies of the online network.

Calling many small operations costs more than running them, so this hands the learner several updates at once:

- A *chunk* is the updates of one call, and of one CUDA graph. A round of ``gradient_steps`` is one or more chunks.
- A *block* is the chunks whose samples and targets are prepared together, in one pass through the networks.

Their sizes follow from the settings alone, so a run repeats on any number of cores.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_rainbow.buffers.codecs import unpacked
from sb3_rainbow.buffers.replay import Replay
from sb3_rainbow.buffers.uniform import Transitions
from sb3_rainbow.common import devices
from sb3_rainbow.common.counting import passes_a_multiple
from sb3_rainbow.common.optimizers import require_finite
from sb3_rainbow.common.trees import split_rows
from sb3_rainbow.execution import Executor
from sb3_rainbow.heads import Evidence, Returns
from sb3_rainbow.hyperparameters import Hyperparameters
from sb3_rainbow.learner import Learner, Minibatch
from sb3_rainbow.networks import Noise, QNetwork
from sb3_rainbow.networks.background import fit_backgrounds, unfitted_backgrounds
from sb3_rainbow.networks.polyak import copy_buffers, polyak_update
from sb3_rainbow.targets import Batch
from sb3_rainbow.training.diagnostics import Diagnostics

_MAX_BLOCK_UPDATES = 8
_MAX_BLOCK_ROWS = 2048
_MAX_BLOCK_VALUES = 6_000_000  # In the block's observations. More would cost much memory, and fall out of the cache.
_BACKGROUND_ROWS = 128
_PRIORITY_FLOOR = 1e-5  # Keeps a mastered transition's weight from dwarfing the rest of its batch.
# Checks make the host wait for the device, so they come less often once the returns have settled. All are in updates.
_EARLY_CHECK_PERIOD = 25
_LATE_CHECK_PERIOD = 100
_EARLY_UPDATES = 4000


class Layout(NamedTuple):
    batch_size: int
    chunk_updates: int
    block_chunks: int
    prepares_ahead: bool  # The next block is prepared while a chunk is trained on, by a second core if there is one.


class Chunk(NamedTuple):
    """The rows of several updates, one update after the other."""

    minibatches: Minibatch
    returns: Returns
    rewards: th.Tensor
    discounts: th.Tensor


class Rounds:
    """Feeds a learner from replay."""

    def __init__(self, learner: Learner, executor: Executor, diagnostics: Diagnostics) -> None:
        self._learner = learner
        self._policy = learner.policy
        self._executor = executor
        self._diagnostics = diagnostics
        self._observation_values = spaces.flatdim(self._policy.observation_space)
        self._online_copy: QNetwork | None = None  # For the second core, while the first changes the real one.
        self._layout: Layout | None = None
        self._buffer: Any = None  # The one that the work in progress came from, and its size then.
        self._buffer_size = 0
        self._prepared: list[tuple[Chunk, Any]] = []  # Each with its transitions' indices.
        self._unwritten: tuple[Any, devices.Download] | None = None  # The last chunk's indices and new priorities.

    def note_buffer(self, buffer: Any) -> None:
        """Drop the work in progress if its buffer has been replaced or emptied."""
        if buffer is not self._buffer or buffer.size() < self._buffer_size:
            self._unwritten = None
            self.discard_prepared()
        self._buffer = buffer
        self._buffer_size = buffer.size()

    def fit_backgrounds(self, replay: Replay) -> None:
        """Before the first update, give a body that subtracts the mean picture that mean, in all of its copies."""
        policy = self._policy
        layers = unfitted_backgrounds(policy.q_net)
        if not layers:
            return
        transitions, _ = replay.sample(1, _BACKGROUND_ROWS)
        inputs = policy.prepare(unpacked(devices.to_device(transitions.observations, policy.device)))
        policy.set_training_mode(False)
        fit_backgrounds(layers, partial(policy.outputs, policy.q_net, inputs))
        for network in (policy.q_net_target, policy.q_net_average):
            copy_buffers(policy.q_net, network)

    def lay_out(self, gradient_steps: int, batch_size: int, target_period: float) -> int:
        """Lay out a round of updates, and return how many each chunk holds.

        :param target_period: updates between copies to the target network. Targets are at most a quarter of it old.
        """
        rows = min(_MAX_BLOCK_ROWS, _MAX_BLOCK_VALUES // self._observation_values)
        most = max(1, int(min(_MAX_BLOCK_UPDATES, target_period / 4, rows / batch_size)))
        chunk_updates = max(size for size in range(1, most + 1) if gradient_steps % size == 0)
        # The second core works on a copy of the online network, but would read a head's parameters as they change.
        prepares_ahead = self._policy.is_worth_a_thread(batch_size) and not self._policy.head_has_parameters
        block_chunks = 1 if prepares_ahead else most // chunk_updates
        layout = Layout(batch_size, chunk_updates, block_chunks, prepares_ahead)
        if layout != self._layout:
            self._layout = layout
            self.discard_prepared()
        return chunk_updates

    def train_on_chunk(self, replay: Replay, settings: Hyperparameters, updates_so_far: int) -> None:
        layout = self._layout
        assert layout is not None
        online = self._copy_of_online() if layout.prepares_ahead else self._policy.q_net
        if not self._prepared:
            self._policy.set_training_mode(False)
            self._prepared = self._prepare_block(replay, layout, online, self._draw_noise(layout))
        chunk, indices = self._prepared.pop(0)

        self._policy.set_training_mode(True)
        update = partial(self._executor.run_graphed, self._update_chunk, chunk.minibatches, layout.chunk_updates)
        if layout.prepares_ahead:
            noise = self._draw_noise(layout)  # Here, since the order of two threads' draws would vary.
            prepare_next = partial(self._prepare_block, replay, layout, online, noise)
            (priorities, outputs), self._prepared = self._executor.side_by_side(layout, update, prepare_next)
        else:
            priorities, outputs = update()
        self._diagnostics.note_updates(layout.chunk_updates, outputs, chunk.returns)

        # Priorities are written one chunk late, so that the host need not wait for a GPU.
        unwritten = (indices, devices.Download(priorities)) if replay.is_prioritized else None
        self.write_priorities(replay)
        self._unwritten = unwritten

        self._update_copies(settings, updates_so_far, layout.chunk_updates)
        period = _EARLY_CHECK_PERIOD if updates_so_far < _EARLY_UPDATES else _LATE_CHECK_PERIOD
        last_update = updates_so_far - 1  # So that the very first update is checked too.
        if passes_a_multiple(last_update, last_update + layout.chunk_updates, period):
            self._check(chunk, replay)

    def write_priorities(self, replay: Replay) -> None:
        if self._unwritten is not None:
            indices, download = self._unwritten
            self._unwritten = None
            priorities = download.result()
            require_finite("largest priority", priorities.max())
            replay.update_priorities(indices, priorities + _PRIORITY_FLOOR)

    def discard_prepared(self) -> None:
        """Call this when the prepared targets are no longer what the networks and the head would give."""
        self._prepared = []

    def _update_copies(self, settings: Hyperparameters, updates_so_far: int, new_updates: int) -> None:
        """Under ``target_update_interval``, the target network follows the steps, and is not copied here."""
        period = settings.target_update_gradient_steps
        if period is not None and passes_a_multiple(updates_so_far, updates_so_far + new_updates, period):
            self._policy.update_target(settings.tau)
        if settings.averaged_updates > 1:
            self._policy.update_average(new_updates, settings.averaged_updates)

    def _check(self, chunk: Chunk, replay: Replay) -> None:
        self._diagnostics.require_finite_loss()
        margins = self._learner.target.reward_margins(int(self._policy.action_space.n))
        evidence = Evidence(
            chunk.returns, chunk.rewards, chunk.discounts, replay.n_steps, replay.reward_extremes, margins
        )
        if self._policy.adapt_head(evidence):
            self.discard_prepared()
            self._diagnostics.forget_outputs()

    def _draw_noise(self, layout: Layout) -> list[Noise]:
        """For a block's three passes: those of its updates, and the online and target passes of its targets."""
        updates = layout.block_chunks * layout.chunk_updates
        return [self._policy.update_noise(updates, layout.batch_size) for _ in range(3)]

    def _copy_of_online(self) -> QNetwork:
        if self._online_copy is None:
            self._online_copy = self._policy.frozen_copy()
        polyak_update(self._policy.q_net, self._online_copy, 1.0)
        return self._online_copy

    def _prepare_block(
        self, replay: Replay, layout: Layout, online: QNetwork, noise: list[Noise]
    ) -> list[tuple[Chunk, Any]]:
        updates = layout.chunk_updates
        transitions, indices = replay.sample(layout.block_chunks * updates, layout.batch_size)
        block = self._executor.run_graphed(self._with_targets, transitions, online, noise)
        chunks = split_rows(block, layout.block_chunks)
        return [(chunk, indices[place * updates : (place + 1) * updates]) for place, chunk in enumerate(chunks)]

    # The two functions that run on the device.

    @th.no_grad()
    def _with_targets(self, transitions: Transitions, online: QNetwork, noise: list[Noise]) -> Chunk:
        observations, actions, rewards, discounts, next_masks, masks, weights = transitions
        inputs, next_inputs = split_rows(self._policy.prepare(unpacked(observations)), 2)
        update_noise, online_noise, target_noise = noise
        batch = Batch(inputs, actions, rewards, discounts, next_inputs, next_masks, masks)
        returns, targets = self._executor.call_compiled(
            self._learner.compute_targets, batch, online, online_noise, target_noise
        )
        return Chunk(Minibatch(inputs, actions, targets, weights, update_noise), returns, rewards, discounts)

    def _update_chunk(self, minibatches: Minibatch, updates: int) -> tuple[th.Tensor, th.Tensor]:
        """The new priorities of all the rows, and the network's outputs for the last update's."""
        priorities = []
        for minibatch in split_rows(minibatches, updates):
            result = self._executor.call_compiled(self._learner.update, minibatch)
            priorities.append(result.priorities)
            self._diagnostics.add_to_totals(result.loss, result.gradient_norm)
        return th.stack(priorities), result.outputs

    # Checkpoints

    def get_state(self) -> dict[str, Any]:
        """The work in progress, which an exact resume needs. It holds no tensor, so it moves between devices."""
        unwritten = None
        if self._unwritten is not None:
            indices, download = self._unwritten
            unwritten = indices, np.array(download.result())
        return {"layout": self._layout, "prepared": devices.to_numpy(self._prepared), "unwritten": unwritten}

    def set_state(self, state: dict[str, Any], buffer: Any) -> None:
        self.note_buffer(buffer)
        self._layout = state["layout"]
        device = self._policy.device
        self._prepared = [(devices.to_device(chunk, device), indices) for chunk, indices in state["prepared"]]
        if state["unwritten"] is not None:
            indices, priorities = state["unwritten"]
            self._unwritten = indices, devices.Download(th.tensor(priorities))
