"""Replay that stores each observation once, and forms n-step returns when it samples."""

from collections import namedtuple
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import VecNormalize

from sb3_rainbow.buffers.codecs import codec_for, unpacked
from sb3_rainbow.buffers.contents import copy_rows, resized
from sb3_rainbow.buffers.frames import SharedFrames, Stacking
from sb3_rainbow.buffers.n_step import (
    CONTINUES,
    CUT,
    IDLE,
    TERMINAL,
    Storage,
    Windows,
    extremes,
    first_unstorable,
    read_windows,
    store_rows,
)
from sb3_rainbow.common import checks, devices
from sb3_rainbow.common.files import FORMAT_VERSION, check_format_version
from sb3_rainbow.common.trees import split_rows

_BOOKKEEPING_BYTES = 20  # Per transition: reward, ending, final observation's slot and priority.
# A pickle holds the contents in place of these attributes.
_REBUILT = {"observations", "actions", "rewards", "codec", "tree", "device", "_rng", "_action_dtype", "_endings"}
_REBUILT |= {"_newest_next", "_final_slots", "_final_observations", "_free_slots", "_forbidden", "_reward_extremes"}


class ReplaySamples(NamedTuple):
    """SB3's fields, plus what prioritised replay needs."""

    observations: PyTorchObs
    actions: th.Tensor  # (n, action dimensions)
    next_observations: PyTorchObs  # After the last step of the window.
    dones: th.Tensor  # (n, 1) 1 where the window ends in a terminal state.
    rewards: th.Tensor  # (n, 1) discounted sums over the window
    discounts: th.Tensor  # (n, 1) gamma ** (steps in the window)
    indices: np.ndarray  # (n,) for update_priorities
    weights: th.Tensor  # (n, 1) importance weights


MaskedSamples = namedtuple("MaskedSamples", (*ReplaySamples._fields, "next_masks", "masks"))  # type: ignore[misc]


class Transitions(NamedTuple):
    """``n`` sampled transitions on the host, in the form that is quickest to get onto the device."""

    observations: Any  # 2n rows: the observations, and then the next observations.
    actions: Any  # (n,)
    rewards: Any  # (n, 1) discounted sums over the window
    discounts: Any  # (n, 1) gamma ** (steps in the window), or 0 past a terminal state
    next_masks: Any  # (n, actions), True where an action is allowed; or None
    masks: Any  # The same for the states in which the actions were taken.
    weights: Any  # (n,) importance weights


class CompactReplayBuffer(ReplayBuffer):
    """Uniform n-step replay, bit-packed where the observation space is binary.

    A transition's next observation is the one stored a step later. Where that is not so (an episode
    ended, or the env was reset from outside) it is kept in a pool of final observations.

    :param buffer_size: capacity in transitions, over all envs
    :param n_steps: length of the return's window; a window stops early at an episode's end
    :param optimize_memory_usage: has no effect; SB3's algorithms pass it
    :param handle_timeout_termination: bootstrap past an end that has ``info["TimeLimit.truncated"]``
    :param seed: for sampling; by default drawn from numpy's global generator
    :param stacking: if observations are stacks of frames, how: each frame is then stored once
    """

    stacking: Stacking | None = None  # For format 1's pickles.

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        n_steps: int = 1,
        gamma: float = 0.99,
        optimize_memory_usage: bool | None = None,
        handle_timeout_termination: bool = True,
        seed: int | None = None,
        stacking: Stacking | int | None = None,
    ) -> None:
        n_envs = checks.whole_number("n_envs", n_envs, 1)
        rows = checks.whole_number("buffer_size", buffer_size, n_envs) // n_envs
        # ReplayBuffer's own constructor would allocate two unpacked copies of every observation.
        BaseBuffer.__init__(self, rows, observation_space, action_space, device, n_envs)
        self.n_steps = checks.whole_number("n_steps", n_steps, 1)
        self.gamma = checks.number("gamma", gamma, 0, 1)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        self.reseed(np.random.randint(2**31) if seed is None else seed)
        if stacking is not None and not isinstance(stacking, Stacking):
            stacking = Stacking(checks.whole_number("stacking", stacking, 1))
        self.stacking = stacking
        self._allocate()

    def reseed(self, seed: int) -> None:
        """Restart the random stream that samples are drawn from."""
        self._rng = np.random.default_rng(seed)

    def _allocate(self) -> None:
        self.codec: Any = codec_for(self.observation_space)
        if self.stacking:
            self.codec = SharedFrames(self.observation_space, self.stacking, self.capacity)
        self._action_dtype = np.dtype(self._maybe_cast_dtype(self.action_space.dtype))
        stored_dtype = self._action_dtype
        if isinstance(self.action_space, spaces.Discrete):
            reach = abs(int(self.action_space.start)) + int(self.action_space.n)
            stored_dtype = np.min_scalar_type(-reach)
        each = self.codec.nbytes + self.action_dim * stored_dtype.itemsize + _BOOKKEEPING_BYTES
        each += self.codec.frame_bytes if self.stacking else 0
        available = psutil.virtual_memory().available
        if self.capacity * each > available:
            raise MemoryError(
                f"buffer_size={self.capacity:,} needs {self.capacity * each / 2**30:,.1f} GiB of memory at "
                f"{each:,} bytes a transition, but {available / 2**30:.1f} GiB is available: "
                f"use a buffer_size below {available // each:,}."
            )
        shape = (self.buffer_size, self.n_envs)
        self.observations = np.zeros((*shape, self.codec.nbytes), np.uint8)
        self.actions = np.zeros((*shape, self.action_dim), stored_dtype)
        self.rewards = np.zeros(shape, np.float32)
        self._reward_extremes = np.zeros((2, self.buffer_size), np.float32)
        self._endings = np.zeros(shape, np.uint8)
        self._newest_next = np.zeros((self.n_envs, self.codec.nbytes), np.uint8)
        self._final_slots = np.zeros(shape, np.uint32)  # 0: none.
        self._final_observations = np.zeros((1, self.codec.nbytes), np.uint8)
        self._free_slots = np.zeros(0, np.uint32)
        self._forbidden: np.ndarray | None = None  # With masks: a bit for each action, before and after a step.

    @property
    def capacity(self) -> int:
        """In transitions. As in SB3, ``buffer_size`` and ``size()`` count vector steps."""
        return self.buffer_size * self.n_envs

    @property
    def stored(self) -> int:
        """Transitions held."""
        return self.size() * self.n_envs

    @property
    def _newest_row(self) -> int:
        return (self.pos - 1) % self.buffer_size

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: Sequence[dict[str, Any]],
    ) -> None:
        """Store one step of every env. Where ``done``, ``next_obs`` is the episode's final observation."""
        if self.stacking:
            rows, next_rows = self.codec.encode_step(obs, next_obs, self._newest_next, self._rows_in_use)
        else:
            rows = self.codec.encode(obs, self.n_envs)
            next_rows = self.codec.encode(next_obs, self.n_envs)
        self.add_encoded(rows, next_rows, action, reward, done, infos)

    def add_encoded(
        self,
        rows: np.ndarray,
        next_rows: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: Sequence[dict[str, Any]],
    ) -> None:
        """As :meth:`add`, for observations that ``codec`` has encoded. The buffer keeps ``next_rows`` uncopied."""
        action = np.asarray(action).reshape(self.n_envs, self.action_dim)
        reward = np.asarray(reward, np.float64).reshape(self.n_envs)
        faulty = first_unstorable(reward)
        if faulty >= 0:
            raise ValueError(f"Env {faulty} gave the reward {reward[faulty]}: rewards must be finite, never NaN.")
        endings = np.array(done, bool).reshape(self.n_envs).view(np.uint8)
        if self.handle_timeout_termination:
            for env in endings.nonzero()[0].tolist():
                if infos[env].get("TimeLimit.truncated"):
                    endings[env] = CUT

        changed = store_rows(rows, self._newest_next, self.observations[self.pos])
        if np.count_nonzero(changed) and self.stored:
            self._keep_next_observations(changed)
        overwritten_slots = self._final_slots[self.pos]
        if self.full and np.count_nonzero(overwritten_slots):
            self._free_slots = np.concatenate([overwritten_slots[overwritten_slots > 0], self._free_slots])
        self._final_slots[self.pos] = 0
        if self._forbidden is not None:
            self._forbidden[self.pos] = 0
        self._newest_next = next_rows
        self.actions[self.pos] = action
        self.rewards[self.pos] = reward
        self._reward_extremes[:, self.pos] = extremes(reward)
        self._endings[self.pos] = endings
        self.pos = (self.pos + 1) % self.buffer_size
        self.full = self.full or self.pos == 0

    def reward_extremes(self) -> np.ndarray:
        """The lowest and the highest reward of each stored step, in shape (2, steps)."""
        return self._reward_extremes[:, : self.size()]

    def _rows_in_use(self) -> list[np.ndarray]:
        slots = self._final_slots[self._final_slots > 0]
        return [self.observations[: self.size()], self._final_observations[slots], self._newest_next]

    def _keep_next_observations(self, changed: np.ndarray) -> None:
        envs = np.flatnonzero(changed)
        if len(envs) > len(self._free_slots):
            old = len(self._final_observations)
            grown = np.empty((2 * old + len(envs), self.codec.nbytes), np.uint8)
            grown[:old] = self._final_observations
            self._final_observations = grown
            self._free_slots = np.concatenate([self._free_slots, np.arange(old, len(grown), dtype=np.uint32)])
        slots = self._free_slots[: len(envs)]
        self._free_slots = self._free_slots[len(envs) :]
        self._final_observations[slots] = self._newest_next[envs]
        self._final_slots[self._newest_row, envs] = slots
        self.cut_windows(changed)

    def cut_windows(self, envs: np.ndarray | bool) -> None:
        """No n-step window will run on past the step just added, for the envs that are marked True."""
        if self.stored:
            endings = self._endings[self._newest_row]
            endings[(endings == CONTINUES) & envs] = CUT

    def end_episodes(self) -> None:
        """Call this when the envs are reset from outside, so that no window spans the reset."""
        self.cut_windows(True)

    def discard_newest(self, envs: np.ndarray) -> None:
        """Never sample the step just added for these envs, alone or in a window: for instance, it was a reset."""
        before = self._endings[self._newest_row - 1]
        if self.size() > 1:
            before[envs[before[envs] == CONTINUES]] = CUT
        self._endings[self._newest_row, envs] = IDLE

    def mask_newest(self, next_masks: np.ndarray, masks: np.ndarray | None = None) -> None:
        """Note the actions allowed after the step just added, and before it. From then on, samples have both."""
        if masks is None:
            masks = np.ones_like(next_masks)
        bits = np.packbits(~np.stack([masks, next_masks], axis=1), axis=2)
        if self._forbidden is None:
            self._forbidden = np.zeros((self.buffer_size, *bits.shape), np.uint8)
        self._forbidden[self._newest_row] = bits

    @property
    def has_masks(self) -> bool:
        return self._forbidden is not None

    def reset(self) -> None:
        super().reset()
        self._allocate()

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> ReplaySamples:  # type: ignore[override]
        """Draw transitions, with replacement.

        :param env: normalises the observations and rewards
        """
        indices, weights = self._draw_batches(1, checks.whole_number("batch_size", batch_size, 1))
        windows = self._read(indices)
        both = unpacked(devices.to_device(self._observations(windows, env), self.device))
        observations, next_observations = split_rows(both, 2)
        samples: Any = ReplaySamples(
            observations=observations,
            actions=th.as_tensor(self._actions_at(indices), device=self.device),
            next_observations=next_observations,
            dones=self._column(self._is_terminal(windows)),
            rewards=self._column(self._discounted_rewards(windows, env)),
            discounts=self._column(self._discounts()[windows.steps]),
            indices=indices,
            weights=self._column(weights),
        )
        if self.has_masks:
            return MaskedSamples(*samples, *devices.to_device(self._masks(indices, windows), self.device))  # type: ignore
        return samples

    def sample_batches(
        self, n_batches: int, batch_size: int, env: VecNormalize | None = None
    ) -> tuple[Transitions, np.ndarray]:
        """Several batches, one after the other and still on the host, and their indices."""
        indices, weights = self._draw_batches(n_batches, batch_size)
        windows = self._read(indices)
        discounts = self._discounts()[windows.steps] * ~self._is_terminal(windows)
        next_masks, masks = self._masks(indices, windows) if self.has_masks else (None, None)
        transitions = Transitions(
            observations=self._observations(windows, env),
            actions=self._actions_at(indices).ravel(),
            rewards=self._discounted_rewards(windows, env)[:, None],
            discounts=discounts[:, None],
            next_masks=next_masks,
            masks=masks,
            weights=weights.astype(np.float32),
        )
        return transitions, indices

    def _draw_batches(self, n_batches: int, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        if not self.stored:
            raise ValueError("The replay buffer is empty: add transitions before sampling.")
        return self._draw(n_batches, batch_size)

    def _draw(self, n_batches: int, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        """Indices and their importance weights, batch after batch."""
        endings = self._endings.reshape(-1)
        indices = self._rng.integers(self.stored, size=n_batches * batch_size)
        while (idle := endings[indices] == IDLE).any():
            if idle.all() and (endings[: self.stored] == IDLE).all():
                raise ValueError("The replay buffer holds nothing but resets: use a larger buffer_size.")
            indices[idle] = self._rng.integers(self.stored, size=idle.sum())
        return indices, np.ones(len(indices), np.float32)

    def _read(self, indices: np.ndarray) -> Windows:
        storage = Storage(
            self.observations.reshape(self.capacity, -1),
            self.rewards.ravel(),
            self._endings.ravel(),
            self._final_slots.ravel(),
            self._final_observations,
            self._newest_next,
            newest=self._newest_row * self.n_envs,
        )
        return read_windows(storage, indices, self.n_steps)

    def _observations(self, windows: Windows, env: VecNormalize | None) -> Any:
        rows = windows.observations.reshape(-1, self.codec.nbytes)
        if env is not None and env.norm_obs:
            return env.normalize_obs(self.codec.decode(rows))
        return self.codec.for_transfer(rows, self.device)

    def _actions_at(self, indices: np.ndarray) -> np.ndarray:
        return self.actions.reshape(self.capacity, -1).take(indices, axis=0).astype(self._action_dtype)

    def _discounts(self) -> np.ndarray:
        """Gamma to the powers from 0 to ``n_steps``."""
        return (self.gamma ** np.arange(self.n_steps + 1)).astype(np.float32)

    def _discounted_rewards(self, windows: Windows, env: VecNormalize | None) -> np.ndarray:
        return np.einsum("ij,j->i", self._normalize_reward(windows.rewards, env), self._discounts()[:-1])

    def _is_terminal(self, windows: Windows) -> np.ndarray:
        return self._endings.ravel()[windows.last_indices] == TERMINAL

    def _masks(self, indices: np.ndarray, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
        """Those after each window, and those before it."""
        assert self._forbidden is not None
        stored = self._forbidden.reshape(self.capacity, 2, -1)
        bits = np.stack([stored[windows.last_indices, 1], stored[indices, 0]])
        after, before = np.unpackbits(bits, axis=2, count=spaces.flatdim(self.action_space)) == 0
        return after, before

    def _column(self, values: np.ndarray) -> th.Tensor:
        return th.as_tensor(values.astype(np.float32)[:, None], device=self.device)

    def get_contents(self) -> dict[str, Any]:
        """The transitions and the sampler's state, as plain values. Unfilled rows are left out."""
        filled = self.size()
        slots = self._final_slots[:filled]
        contents = {
            "pos": self.pos,
            "observations": self.observations[:filled],
            "actions": self.actions[:filled],
            "rewards": self.rewards[:filled],
            "endings": self._endings[:filled],
            "newest_next": self._newest_next,
            "has_spare": slots > 0,  # Files call a final observation a spare.
            "spares": self._final_observations[slots[slots > 0]],
            "rng": self._rng.bit_generator.state,
        }
        if self.stacking:
            contents |= {"stacking": tuple(self.stacking), "frames": self.codec.get_frames()}
        if self._forbidden is not None:
            contents["masks"] = self._forbidden[:filled]
        return contents

    def set_contents(self, contents: dict[str, Any]) -> None:
        """Take over :meth:`get_contents` of a buffer with the same spaces and ``n_envs``: the newest that fit."""
        contents = resized(contents, self.buffer_size)
        stacking = Stacking(*contents["stacking"]) if "stacking" in contents else None
        if stacking != self.stacking:
            self.stacking = stacking
            self._allocate()
        if stacking:
            self.codec.set_frames(contents["frames"])
        filled = len(contents["rewards"])
        self.pos = contents["pos"]
        self.full = filled == self.buffer_size
        copy_rows(contents["observations"], self.observations)
        copy_rows(contents["actions"], self.actions)
        copy_rows(contents["rewards"], self.rewards)
        copy_rows(contents["endings"], self._endings)
        self._reward_extremes[:, :filled] = self.rewards[:filled].min(axis=1), self.rewards[:filled].max(axis=1)
        self._newest_next = contents["newest_next"].copy()

        n_finals = len(contents["spares"])
        self._final_observations = np.zeros((1 + n_finals, self.codec.nbytes), np.uint8)
        copy_rows(contents["spares"], self._final_observations[1:])
        self._free_slots = self._free_slots[:0]
        self._final_slots[:filled] = 0
        self._final_slots[:filled][contents["has_spare"]] = np.arange(1, 1 + n_finals)

        self._rng.bit_generator.state = contents["rng"]
        if "masks" in contents:
            bits = contents["masks"]
            if bits.ndim == 3:  # Up to format 3, only the masks after a step were kept.
                bits = np.stack([np.zeros_like(bits), bits], axis=2)
            self._forbidden = np.zeros((self.buffer_size, *bits.shape[1:]), np.uint8)
            copy_rows(bits, self._forbidden)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "attributes": {name: value for name, value in vars(self).items() if name not in _REBUILT},
            "device": str(self.device),
            "contents": self.get_contents(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format_version(state["format_version"], "This replay buffer")
        vars(self).update(state["attributes"])
        self.device = th.device(state["device"])
        self._rng = np.random.default_rng()
        self._allocate()
        self.set_contents(state["contents"])
