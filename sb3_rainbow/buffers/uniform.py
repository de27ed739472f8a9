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
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_rainbow.buffers.codecs import codec_for
from sb3_rainbow.buffers.frames import SharedFrames, Stacking
from sb3_rainbow.buffers.n_step import (
    CONTINUES,
    CUT,
    IDLE,
    TERMINAL,
    Storage,
    first_unstorable,
    read_windows,
    store_rows,
)
from sb3_rainbow.common import checks
from sb3_rainbow.common.files import FORMAT_VERSION, check_format_version

_BOOKKEEPING_BYTES = 20  # Per transition: reward, ending, spare slot and priority.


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


MaskedSamples = namedtuple("MaskedSamples", (*ReplaySamples._fields, "next_masks"))  # type: ignore[misc]


def resized(contents: dict[str, Any], rows: int) -> dict[str, Any]:
    """A buffer's contents, laid out for a ring of ``rows`` vector steps."""
    filled, n_envs = contents["rewards"].shape
    if filled == rows or contents["pos"] == filled < rows:
        return contents | {"pos": contents["pos"] % rows}
    kept = np.roll(np.arange(filled), -contents["pos"])[-rows:]
    by_row = ("observations", "actions", "rewards", "endings", "has_spare", "masks")
    new = {name: contents[name][kept] for name in by_row if name in contents}
    spare_numbers = contents["has_spare"].cumsum().reshape(filled, n_envs) - 1
    new |= {"pos": len(kept) % rows, "spares": contents["spares"][spare_numbers[kept][new["has_spare"]]]}
    if priorities := contents.get("priorities"):
        new["priorities"] = priorities | {"masses": priorities["masses"].reshape(filled, n_envs)[kept].ravel()}
    return contents | new


class CompactReplayBuffer(ReplayBuffer):
    """Uniform n-step replay, bit-packed where the observation space is binary.

    A transition's next observation is the one stored a step later. Where that is not so (an episode
    ended, or the env was reset from outside) it is kept in a pool of spares.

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
        self._rng = np.random.default_rng(np.random.randint(2**31) if seed is None else seed)
        is_depth = stacking is not None and not isinstance(stacking, Stacking)
        self.stacking = Stacking(checks.whole_number("stacking", stacking, 1)) if is_depth else stacking  # type: ignore[assignment]
        self._allocate()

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
        self._endings = np.zeros(shape, np.uint8)
        self._newest_next = np.zeros((self.n_envs, self.codec.nbytes), np.uint8)
        self._spare_of = np.zeros(shape, np.uint32)  # 0: none.
        self._spares = np.zeros((1, self.codec.nbytes), np.uint8)
        self._free_spares = np.zeros(0, np.uint32)
        self._forbidden: np.ndarray | None = None  # A bit for each action in the next state, once masks are given.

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
            rows, next_rows = self.codec.encode(obs, self.n_envs), self.codec.encode(next_obs, self.n_envs)
        action = np.asarray(action).reshape(self.n_envs, self.action_dim)
        reward = np.asarray(reward, np.float64).reshape(self.n_envs)
        if (env := first_unstorable(reward)) >= 0:
            raise ValueError(f"Env {env} gave the reward {reward[env]}: rewards must be finite, never NaN.")
        endings = np.array(done, bool).reshape(self.n_envs).view(np.uint8)
        if self.handle_timeout_termination:
            for env in endings.nonzero()[0].tolist():
                if infos[env].get("TimeLimit.truncated"):
                    endings[env] = CUT

        changed = store_rows(rows, self._newest_next, self.observations[self.pos])
        if np.count_nonzero(changed) and self.stored:
            self._keep_next_observations(changed)
        if self.full and np.count_nonzero(spares := self._spare_of[self.pos]):
            self._free_spares = np.concatenate([spares[spares > 0], self._free_spares])
        self._spare_of[self.pos] = 0
        if self._forbidden is not None:
            self._forbidden[self.pos] = 0
        self._newest_next = next_rows
        self.actions[self.pos], self.rewards[self.pos], self._endings[self.pos] = action, reward, endings
        self.pos = (self.pos + 1) % self.buffer_size
        self.full = self.full or self.pos == 0

    def _rows_in_use(self) -> list[np.ndarray]:
        return [self.observations[: self.size()], self._spares[self._spare_of[self._spare_of > 0]], self._newest_next]

    def _keep_next_observations(self, changed: np.ndarray) -> None:
        envs = np.flatnonzero(changed)
        if len(envs) > len(self._free_spares):
            old = len(self._spares)
            grown = np.empty((2 * old + len(envs), self.codec.nbytes), np.uint8)
            grown[:old] = self._spares
            self._spares = grown
            self._free_spares = np.concatenate([self._free_spares, np.arange(old, len(grown), dtype=np.uint32)])
        spares, self._free_spares = self._free_spares[: len(envs)], self._free_spares[len(envs) :]
        self._spares[spares] = self._newest_next[envs]
        self._spare_of[self._newest_row, envs] = spares
        self._cut(changed)

    def _cut(self, envs: np.ndarray | bool) -> None:
        endings = self._endings[self._newest_row]
        endings[(endings == CONTINUES) & envs] = CUT

    def end_episodes(self) -> None:
        """Call this when the envs are reset from outside, so that no window spans the reset."""
        if self.stored:
            self._cut(True)

    def discard_newest(self, envs: np.ndarray) -> None:
        """Never sample the step just added for these envs, alone or in a window: for instance, it was a reset."""
        before = self._endings[self._newest_row - 1]
        if self.size() > 1:
            before[envs[before[envs] == CONTINUES]] = CUT
        self._endings[self._newest_row, envs] = IDLE

    def mask_newest(self, masks: np.ndarray) -> None:
        """Note the actions allowed after the step just added. From then on, samples have ``next_masks``."""
        bits = np.packbits(~masks, axis=1)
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
        if not self.stored:
            raise ValueError("The replay buffer is empty: add transitions before sampling.")
        return self._assemble(*self._draw(checks.whole_number("batch_size", batch_size, 1)), env)

    def _draw(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Indices and their importance weights."""
        indices, endings = self._rng.integers(self.stored, size=count), self._endings.reshape(-1)
        while (idle := endings[indices] == IDLE).any():
            if idle.all() and (endings[: self.stored] == IDLE).all():
                raise ValueError("The replay buffer holds nothing but resets: use a larger buffer_size.")
            indices[idle] = self._rng.integers(self.stored, size=idle.sum())
        return indices, np.ones(count, np.float32)

    def _assemble(self, indices: np.ndarray, weights: np.ndarray, env: VecNormalize | None) -> ReplaySamples:
        count, endings = len(indices), self._endings.ravel()
        storage = Storage(
            self.observations.reshape(self.capacity, -1),
            self.rewards.ravel(),
            endings,
            self._spare_of.ravel(),
            self._spares,
            self._newest_next,
            newest=self._newest_row * self.n_envs,
        )
        rows, next_rows, rewards, steps, lasts = read_windows(storage, indices, self.n_steps)
        powers = (self.gamma ** np.arange(self.n_steps + 1)).astype(np.float32)

        columns = np.empty((4, count, 1), np.float32)  # One block, so one transfer to the device.
        columns[0, :, 0] = endings[lasts] == TERMINAL
        columns[1, :, 0] = np.einsum("ij,j->i", self._normalize_reward(rewards, env), powers[:-1])
        columns[2, :, 0] = powers[steps]
        columns[3, :, 0] = weights
        dones, returns, discounts, importance = th.as_tensor(columns, device=self.device).unbind()
        actions = self.actions.reshape(self.capacity, -1).take(indices, axis=0).astype(self._action_dtype)
        samples = ReplaySamples(
            observations=self._tensor(rows, env),
            actions=th.as_tensor(actions, device=self.device),
            next_observations=self._tensor(next_rows, env),
            dones=dones,
            rewards=returns,
            discounts=discounts,
            indices=indices,
            weights=importance,
        )
        if self._forbidden is None:
            return samples
        bits = np.unpackbits(self._forbidden.reshape(self.capacity, -1)[lasts], axis=1)
        return MaskedSamples(*samples, th.as_tensor(bits[:, : self.action_space.n] == 0, device=self.device))  # type: ignore

    def _tensor(self, rows: np.ndarray, env: VecNormalize | None) -> PyTorchObs:
        if env is None:
            return self.codec.to_torch(rows, self.device)
        return obs_as_tensor(env.normalize_obs(self.codec.decode(rows)), self.device)

    def get_contents(self) -> dict[str, Any]:
        """The transitions and the sampler's state, as plain values. Unfilled rows are left out."""
        filled = self.size()
        spare_of = self._spare_of[:filled]
        contents = {
            "pos": self.pos,
            "observations": self.observations[:filled],
            "actions": self.actions[:filled],
            "rewards": self.rewards[:filled],
            "endings": self._endings[:filled],
            "newest_next": self._newest_next,
            "has_spare": spare_of > 0,
            "spares": self._spares[spare_of[spare_of > 0]],
            "rng": self._rng.bit_generator.state,
        }
        if self.stacking:
            contents |= {"stacking": tuple(self.stacking), "frames": self.codec.get_frames()}
        return contents | ({} if self._forbidden is None else {"masks": self._forbidden[:filled]})

    def set_contents(self, contents: dict[str, Any]) -> None:
        """Take over :meth:`get_contents` of a buffer with the same spaces and ``n_envs``: the newest that fit."""
        contents = resized(contents, self.buffer_size)
        if (stacking := Stacking(*contents["stacking"]) if "stacking" in contents else None) != self.stacking:
            self.stacking = stacking
            self._allocate()
        if stacking:
            self.codec.set_frames(contents["frames"])
        filled = len(contents["rewards"])
        self.pos, self.full = contents["pos"], filled == self.buffer_size
        self.observations[:filled], self.actions[:filled] = contents["observations"], contents["actions"]
        self.rewards[:filled], self._endings[:filled] = contents["rewards"], contents["endings"]
        self._newest_next = contents["newest_next"].copy()
        self._spares = np.concatenate([self._spares[:1], contents["spares"]])
        self._free_spares = self._free_spares[:0]
        self._spare_of[:filled] = 0
        self._spare_of[:filled][contents["has_spare"]] = np.arange(1, len(self._spares))
        self._rng.bit_generator.state = contents["rng"]
        if "masks" in contents:
            self._forbidden = np.zeros((self.buffer_size, *contents["masks"].shape[1:]), np.uint8)
            self._forbidden[:filled] = contents["masks"]

    def __getstate__(self) -> dict[str, Any]:
        rebuilt = {"observations", "actions", "rewards", "codec", "tree", "device", "_rng", "_action_dtype"}
        rebuilt |= {"_endings", "_newest_next", "_spare_of", "_spares", "_free_spares", "_forbidden"}
        return {
            "format_version": FORMAT_VERSION,
            "attributes": {name: value for name, value in vars(self).items() if name not in rebuilt},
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
