"""Schedules that follow a run across resumes and repeated ``learn()`` calls."""

import math
import warnings
from dataclasses import dataclass, field

from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from sb3_rainbow.hyperparameters import Hyperparameters


@dataclass(frozen=True)
class Ramp:
    """Progress that rises linearly with a counter, from ``base`` at ``start`` to 1 at ``end``."""

    start: int = 0
    end: int = 0
    base: float = 0.0

    def at(self, count: int) -> float:
        if count <= self.start:
            return self.base
        if count >= self.end:
            return 1.0
        return self.base + (1 - self.base) * (count - self.start) / (self.end - self.start)

    def ending_at(self, end: int, now: int) -> "Ramp":
        """The same progress now, with a new end: so it never falls."""
        return Ramp(now, end, self.at(now))


@dataclass(frozen=True)
class HoldThenDecay:
    """An SB3 schedule: ``peak`` for the first half of the run, then linearly down to a fiftieth of it."""

    peak: float

    def __call__(self, progress_remaining: float) -> float:
        return self.peak * min(1.0, max(2 * progress_remaining, 0.02))


@dataclass
class RunPlan:
    """How far the run has come, and where its learning rate, beta and epsilon are heading."""

    timesteps: int = 0  # Unlike SB3's num_timesteps, never reset.
    start: int = 0
    progress: Ramp = field(default_factory=Ramp)  # Over timesteps.
    epsilon_ramp: Ramp = field(default_factory=Ramp)  # Over timesteps.
    beta_ramp: Ramp = field(default_factory=Ramp)  # Over updates.
    is_resumed: bool = False  # A run that came from a checkpoint was not abandoned.

    @property
    def remaining(self) -> int:
        return max(0, self.progress.end - self.timesteps)

    @property
    def progress_remaining(self) -> float:
        return 1 - self.progress.at(self.timesteps)

    def advance(self, timesteps: int) -> None:
        self.timesteps += timesteps

    def beta(self, settings: Hyperparameters, updates: int) -> float:
        return min(1.0, settings.beta_initial + (1 - settings.beta_initial) * self.beta_ramp.at(updates))

    def epsilon(self, settings: Hyperparameters) -> float:
        done = self.epsilon_ramp.at(self.timesteps)
        return (1 - done) * settings.exploration_initial_eps + done * settings.exploration_final_eps

    def restart_beta(self, settings: Hyperparameters, updates: int) -> None:
        self.beta_ramp = Ramp(updates, settings.beta_anneal_steps or self.beta_ramp.end)

    def restart_epsilon(self, settings: Hyperparameters) -> None:
        self.start = self.timesteps
        self.epsilon_ramp = Ramp(self.start, self.start + round(settings.exploration_fraction * self.remaining))

    def lay_out(
        self, settings: Hyperparameters, timesteps: int, n_envs: int, updates: int, warm_up: int, is_new: bool
    ) -> None:
        """Plan to the end of this ``learn()`` call, or of ``planned_timesteps``. Beta and epsilon never go back."""
        now, (frequency, unit) = self.timesteps, settings.train_freq
        by_episodes = unit is TrainFrequencyUnit.EPISODE
        if by_episodes and settings.prioritized and settings.beta_anneal_steps is None:
            raise ValueError("With train_freq in episodes, the number of updates is unknown: set beta_anneal_steps.")
        planned = (settings.planned_timesteps or 0) - now
        end = now + math.ceil(max(timesteps, planned) / n_envs) * n_envs
        carries_on = self.remaining > 0 and (planned > 0 or not is_new)
        if end == now or (carries_on and (end == self.progress.end or (self.is_resumed and end < self.progress.end))):
            return

        was_finished = 0 < self.progress.end <= now
        self.progress = self.progress.ending_at(end, now) if carries_on else Ramp(now, end)
        self.start, self.is_resumed = self.start if carries_on else now, False
        explored = self.start + round(settings.exploration_fraction * (end - self.start))
        self.epsilon_ramp = self.epsilon_ramp.ending_at(explored, now)
        rollout = n_envs * frequency
        per_rollout = rollout if settings.gradient_steps < 0 else settings.gradient_steps
        last_update = updates + max(0, end // rollout - (now + warm_up) // rollout) * per_rollout
        self.beta_ramp = self.beta_ramp.ending_at(settings.beta_anneal_steps or last_update, updates)

        if not settings.prioritized or by_episodes:
            return
        if settings.beta_anneal_steps is None and was_finished and self.beta_ramp.base == 1:
            warnings.warn(
                f"This learn() call extends a finished run: beta reached 1 over the first {updates:,} "
                "gradient steps and stays there, and the learning rate's schedule starts over. To train in "
                "chunks, declare the whole budget with RainbowDQN(..., planned_timesteps=TOTAL).",
                stacklevel=4,
            )
        elif settings.beta_anneal_steps is not None and settings.beta_anneal_steps < last_update / 10:
            warnings.warn(
                f"beta_anneal_steps={settings.beta_anneal_steps:,} ends {settings.beta_anneal_steps / last_update:.1%} "
                f"of the way through this run, which makes {last_update:,} gradient steps ({end - now:,} transitions / "
                f"{n_envs} envs / train_freq {frequency} x {per_rollout} gradient steps, "
                "less the warm-up). Leave it out to anneal over the whole run.",
                stacklevel=4,
            )
