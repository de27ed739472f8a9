"""SB3's off-policy loop, made right for thousands of envs and for runs that come in several pieces."""

import math
import random
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal, Self

import numpy as np
import torch as th
from gymnasium.vector import VectorEnv
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback, RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecEnv

from sb3_rainbow import checks
from sb3_rainbow.buffers import CompactReplayBuffer
from sb3_rainbow.diagnostics import Diagnostics
from sb3_rainbow.policies import RainbowPolicy
from sb3_rainbow.prioritized import PrioritizedReplayBuffer
from sb3_rainbow.schedules import Ramp
from sb3_rainbow.vec_env import GymnasiumVecEnv

_LOGS_PER_RUN = 100
_MIN_LOG_GAP = 500  # In transitions.


class CollectingAlgorithm(OffPolicyAlgorithm):
    """The part of RainbowDQN that seeds, acts, stores and keeps the run's schedules."""

    policy: RainbowPolicy
    replay_buffer: CompactReplayBuffer
    train_freq: TrainFreq  # type: ignore[assignment]
    double: bool
    noisy: bool
    prioritized: bool
    v_min: float | None
    v_max: float | None
    alpha: float
    beta_initial: float
    beta_anneal_steps: int | None
    planned_timesteps: int | None
    target_update_gradient_steps: int
    max_grad_norm: float
    cuda_graph: bool
    exploration_fraction: float
    exploration_initial_eps: float
    exploration_final_eps: float
    exploration_rate: float
    _diagnostics: Diagnostics
    _seeded: bool
    _lifetime_timesteps: int  # Unlike num_timesteps, never reset.
    _run: Ramp  # Over _lifetime_timesteps.
    _beta_ramp: Ramp  # Over _n_updates.
    _configured_learning_starts: int | None = None

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        if isinstance(env, VectorEnv):
            env = GymnasiumVecEnv(env, allow_idle_steps=True)
        return OffPolicyAlgorithm._wrap_env(env, verbose, monitor_wrapper)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed everything from hashes of ``seed``, since game ``i`` plays its env seed plus ``i``."""
        if seed is None:
            return
        # The step count keeps a loaded model from replaying the games that it began with.
        global_seed, env_seed = np.random.SeedSequence([seed, self._lifetime_timesteps]).generate_state(2).tolist()
        random.seed(global_seed)
        np.random.seed(global_seed)
        th.manual_seed(global_seed)
        self.action_space.seed(global_seed)
        if self.env is not None:
            # Fits 31 bits, as some envs require, and stays clear of the small seeds that evaluations use.
            self.env.seed(2**30 + env_seed % 2**29)
        self._seeded = True

    def _make_buffer(self, size: int) -> CompactReplayBuffer:
        wanted = PrioritizedReplayBuffer if self.prioritized else CompactReplayBuffer
        kind = self.replay_buffer_class or wanted
        if not issubclass(kind, wanted) or issubclass(kind, PrioritizedReplayBuffer) != self.prioritized:
            raise ValueError(
                f"replay_buffer_class={kind.__name__} does not go with prioritized={self.prioritized}: "
                f"use {wanted.__name__} or a subclass of your own."
            )
        arguments: dict[str, Any] = {"n_steps": self.n_steps, "gamma": self.gamma}
        if self.prioritized:
            arguments["alpha"] = self.alpha
        if self.seed is not None:
            arguments["seed"] = int(np.random.SeedSequence([self.seed, 0, 1]).generate_state(1)[0])
        arguments |= self.replay_buffer_kwargs
        return kind(
            size, self.observation_space, self.action_space, device=self.device, n_envs=self.n_envs, **arguments
        )

    @property
    def beta(self) -> float:
        """The importance weights' exponent for the next update."""
        return min(1.0, self.beta_initial + (1 - self.beta_initial) * self._beta_ramp.at(self._n_updates))

    @property
    def beta_horizon(self) -> int:
        """The gradient step at which beta reaches 1. It is set when ``learn()`` starts."""
        return self._beta_ramp.end

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | Literal["auto"] | None = "auto",
        tb_log_name: str = "RainbowDQN",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for ``total_timesteps`` more transitions, counted over all envs.

        :param log_interval: "auto" logs about 100 times a run; a number counts episodes, as in SB3
        """
        total_timesteps = checks.whole_number("total_timesteps", total_timesteps, 0)
        if self.env is None:
            raise ValueError("This model has no env to learn from: use load(path, env) or set_env(env).")
        self._logs_by_steps = log_interval == "auto"
        self._configured_learning_starts = self.learning_starts
        try:
            episodes: Any = None if self._logs_by_steps else log_interval
            super().learn(total_timesteps, callback, episodes, tb_log_name, reset_num_timesteps, progress_bar)
        finally:
            self.learning_starts, self._configured_learning_starts = self._configured_learning_starts, None
        if self._logs_by_steps and self._diagnostics.logged_at != self._lifetime_timesteps:
            self.dump_logs()
        return self

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "RainbowDQN",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self._vec_normalize_env is not None:
            self._check_normaliser_is_outermost()
        if self.replay_buffer is None:
            self.replay_buffer = self._make_buffer(self.buffer_size)
        if not self._seeded:
            self.set_random_seed(self.seed)
        buffer = self.replay_buffer
        buffer.gamma, buffer.n_steps = self.gamma, self.n_steps
        # SB3 would compare learning_starts with a counter that a second learn() resets, and that says
        # nothing of a buffer loaded, or left behind. What matters is what the buffer holds.
        warm_up = max(0, min(self.learning_starts, buffer.capacity) - buffer.stored)
        self._plan_run(total_timesteps, warm_up)
        self.learning_starts = warm_up + (0 if reset_num_timesteps else self.num_timesteps)
        if reset_num_timesteps or self._last_obs is None:
            buffer.end_episodes()
            self._diagnostics.start_episodes(self.n_envs)
        self._diagnostics.start_interval(self._lifetime_timesteps, self._n_updates)
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)

    def _check_normaliser_is_outermost(self) -> None:
        normaliser = self._vec_normalize_env
        if normaliser is not None and normaliser.observation_space != self.observation_space:
            raise ValueError("A wrapper outside VecNormalize changes the observations: apply VecNormalize last.")

    def _plan_run(self, timesteps: int, warm_up: int) -> None:
        """Lay out the run's progress and beta's horizon, unless this call is within a run already planned."""
        now, by_episodes = self._lifetime_timesteps, self.train_freq.unit is TrainFrequencyUnit.EPISODE
        if by_episodes and self.prioritized and self.beta_anneal_steps is None:
            raise ValueError("With train_freq in episodes, the number of updates is unknown: set beta_anneal_steps.")
        rollout = self.n_envs * (1 if by_episodes else self.train_freq.frequency)
        rollouts = math.ceil(max(timesteps, (self.planned_timesteps or 0) - now) / rollout)
        end = now + rollouts * rollout
        if self.beta_anneal_steps is not None and self.beta_anneal_steps != self._beta_ramp.end:
            self._beta_ramp = self._beta_ramp.ending_at(self.beta_anneal_steps, self._n_updates)
        if end <= self._run.end or not rollouts:
            return

        finished = 0 < self._run.end <= now
        self._run = Ramp(now, end) if finished else self._run.ending_at(end, now)
        per_rollout = rollout if self.gradient_steps < 0 else self.gradient_steps
        updates = self._n_updates + max(0, rollouts - warm_up // rollout) * per_rollout
        if self.beta_anneal_steps is None:
            self._beta_ramp = self._beta_ramp.ending_at(updates, self._n_updates)
            if self.prioritized and finished and self._n_updates:
                warnings.warn(
                    f"This learn() call extends a finished run: beta reached 1 over the first {self._n_updates:,} "
                    "gradient steps and stays there, and the learning rate's schedule starts over. To train in "
                    "chunks, declare the whole budget with RainbowDQN(..., planned_timesteps=TOTAL).",
                    stacklevel=5,
                )
        elif self.prioritized and self.beta_anneal_steps < updates / 10 and not by_episodes:
            warnings.warn(
                f"beta_anneal_steps={self.beta_anneal_steps:,} ends {self.beta_anneal_steps / updates:.1%} of the "
                f"way through this run, which makes {updates:,} gradient steps ({end - now:,} transitions / "
                f"{self.n_envs} envs / train_freq {self.train_freq.frequency} x {per_rollout} gradient steps, "
                "less the warm-up). Leave it out to anneal over the whole run.",
                stacklevel=5,
            )

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        progress = self._run.at(self._lifetime_timesteps)
        self._current_progress_remaining = 1 - progress
        if not self.noisy:
            # A run that follows a finished one keeps the final epsilon.
            explored = self._lifetime_timesteps / max(1.0, self.exploration_fraction * self._run.end)
            start, final = self.exploration_initial_eps, self.exploration_final_eps
            rate = start + (final - start) * min(1.0, explored)
            self.exploration_rate = max(final, min(self.exploration_rate, rate))

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        self._between_steps = True
        try:
            rollout = super().collect_rollouts(*args, **kwargs)
        finally:
            if not self._between_steps:
                # Stopped with a step taken but not stored, so _last_obs is stale: the next learn() resets.
                self._last_obs = None
        self._between_steps = True
        return rollout

    def _random_actions(self, shape: tuple[int, ...]) -> np.ndarray:
        space = self.policy.action_space
        return th.randint(int(space.n), shape).numpy() + int(space.start)

    def _sample_action(
        self, learning_starts: int, action_noise: Any = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        self._between_steps = False
        if self.num_timesteps < learning_starts and not self._n_updates:
            actions = self._random_actions((n_envs,))
        else:
            actions, _ = self.predict(self._last_obs, deterministic=False)  # type: ignore[arg-type]
        return actions, actions

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        ended = np.flatnonzero(dones)  # type: ignore[arg-type]
        super()._update_info_buffer([infos[env] for env in ended.tolist()], np.ones(len(ended), bool))

    def _store_transition(  # type: ignore[override]
        self,
        replay_buffer: CompactReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        normaliser = self._vec_normalize_env
        raw_obs, raw_new_obs = self._last_obs, new_obs
        if normaliser is not None:
            raw_obs, raw_new_obs = self._last_original_obs, normaliser.get_original_obs()
            reward = normaliser.get_original_reward()
        finals = {
            env: infos[env]["terminal_observation"]
            for env in np.flatnonzero(dones).tolist()
            if infos[env].get("terminal_observation") is not None
        }
        if normaliser is not None:
            finals = {env: normaliser.unnormalize_obs(final) for env, final in finals.items()}
        with _rows_replaced(raw_new_obs, finals) as next_obs:
            replay_buffer.add(raw_obs, next_obs, buffer_action, reward, dones, infos)

        source = self.env.unwrapped  # type: ignore[union-attr]
        if isinstance(source, GymnasiumVecEnv) and source.has_idle_steps:
            replay_buffer.discard_newest(np.flatnonzero(source.idle))
        self._diagnostics.note_step(reward, dones)
        self._last_obs, self._last_original_obs = new_obs, raw_new_obs
        self._lifetime_timesteps += self.n_envs
        self._between_steps = True

    def _on_step(self) -> None:
        gap = max(_MIN_LOG_GAP, self._run.end // _LOGS_PER_RUN)
        if self._logs_by_steps and self._lifetime_timesteps % gap < self.n_envs:
            self.dump_logs()

    def dump_logs(self) -> None:
        self._diagnostics.record(self)
        super().dump_logs()


@contextmanager
def _rows_replaced(batch: Any, rows: dict[int, Any]) -> Iterator[Any]:
    """``batch`` with some envs' rows swapped for a while: copying 2048 boards would cost more than storing them."""
    if not rows:
        yield batch
    elif isinstance(batch, dict):
        with ExitStack() as parts:
            yield {
                key: parts.enter_context(_rows_replaced(part, {env: row[key] for env, row in rows.items()}))
                for key, part in batch.items()
            }
    else:
        envs, values = list(rows), np.array(list(rows.values()))
        if values.dtype.kind == "f" and batch.dtype.kind != "f":
            values = values.round()  # Undoing VecNormalize turns a 1 into 0.9999.
        batch = np.require(batch, requirements="W")
        originals, batch[envs] = batch[envs], values.reshape(-1, *batch.shape[1:])
        try:
            yield batch
        finally:
            batch[envs] = originals
