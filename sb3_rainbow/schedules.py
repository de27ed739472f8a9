"""Schedules that follow a run across resumes and repeated ``learn()`` calls.

By default they depend on no budget, so training in pieces is the same as training in one call.
"""

import math
import warnings
from dataclasses import dataclass, field

from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from sb3_rainbow.common.counting import passes_a_multiple
from sb3_rainbow.hyperparameters import Hyperparameters

# With no declared budget, beta and epsilon reach their final values after this many updates.
DEFAULT_BETA_UPDATES = 100_000
DEFAULT_EPSILON_UPDATES = 2_000
_DEFAULT_EXPLORATION_FRACTION = 0.1  # Of a declared budget.
_LOGS_PER_RUN = 100
_MIN_LOG_GAP = 500  # In transitions.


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

    def ending_at(self, end: int, now: int) -> Ramp:
        """The same progress now, with a new end: so it never falls."""
        return self if end == self.end else Ramp(now, end, self.at(now))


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
    start: int = 0  # The timestep at which the present run began.
    progress: Ramp = field(default_factory=Ramp)  # Over timesteps.
    epsilon_ramp: Ramp = field(default_factory=Ramp)  # Over timesteps.
    beta_ramp: Ramp = field(default_factory=Ramp)  # Over updates.
    is_resumed: bool = False  # A run that came from a checkpoint was not abandoned.
    owed_updates: int = 0  # Put off while the buffer of a loaded model refills.

    @property
    def remaining(self) -> int:
        return max(0, self.progress.end - self.timesteps)

    @property
    def progress_remaining(self) -> float:
        return 1 - self.progress.at(self.timesteps)

    def advance(self, timesteps: int) -> None:
        self.timesteps += timesteps

    def log_is_due(self, n_envs: int) -> bool:
        """A vast budget may stand for "until stopped", so the gap also keeps to an eighth of the steps so far."""
        so_far = self.timesteps - self.start
        early_gap = 2 ** int(math.log2(max(1, so_far / 8)))
        gap = max(_MIN_LOG_GAP, min(early_gap, (self.progress.end - self.start) // _LOGS_PER_RUN))
        return passes_a_multiple(self.timesteps - n_envs, self.timesteps, gap)

    def beta(self, settings: Hyperparameters, updates: int) -> float:
        return min(1.0, settings.beta_initial + (1 - settings.beta_initial) * self.beta_ramp.at(updates))

    def epsilon(self, settings: Hyperparameters) -> float:
        done = self.epsilon_ramp.at(self.timesteps)
        return (1 - done) * settings.exploration_initial_eps + done * settings.exploration_final_eps

    def restart_beta(self, settings: Hyperparameters, updates: int) -> None:
        self.beta_ramp = Ramp(updates, settings.beta_anneal_steps or self.beta_ramp.end)

    def restart_epsilon(self, settings: Hyperparameters, n_envs: int) -> None:
        self.start = self.timesteps
        self.epsilon_ramp = Ramp(self.start, self._end_of_exploration(settings, n_envs))

    def lay_out(
        self, settings: Hyperparameters, timesteps: int, n_envs: int, updates: int, warm_up: int, is_new: bool
    ) -> None:
        """Plan to the end of this ``learn()`` call, or of ``planned_timesteps``. Beta and epsilon never go back.

        :param timesteps: the call's budget
        :param warm_up: transitions still to come before the first update
        :param is_new: whether the call starts a new run, and does not carry one on
        """
        now = self.timesteps
        planned = (settings.planned_timesteps or 0) - now
        end = now + math.ceil(max(timesteps, planned) / n_envs) * n_envs
        carries_on = self.remaining > 0 and (planned > 0 or not is_new)
        keeps_its_end = end == self.progress.end or (self.is_resumed and end < self.progress.end)
        if end == now or (carries_on and keeps_its_end):
            return

        extends_a_finished_run = 0 < self.progress.end <= now
        if carries_on:
            self.progress = self.progress.ending_at(end, now)
        elif extends_a_finished_run and planned > 0:  # The schedule stands where it would in one run of that budget.
            self.progress = Ramp(self.start, end)
        else:
            self.start = now
            self.progress = Ramp(now, end)
        self.is_resumed = False

        if settings.epsilon_follows_budget or not self.epsilon_ramp.end:
            self.epsilon_ramp = self.epsilon_ramp.ending_at(self._end_of_exploration(settings, n_envs), now)
        self._lay_out_beta(settings, n_envs, updates, warm_up)
        if extends_a_finished_run and planned <= 0 and callable(settings.learning_rate):
            warnings.warn(
                "This learn() call extends a finished run, so the learning rate's schedule starts over. To train in "
                "pieces, use a constant rate, or declare the whole budget with planned_timesteps=TOTAL.",
                stacklevel=4,
            )

    def _end_of_exploration(self, settings: Hyperparameters, n_envs: int) -> int:
        if not settings.epsilon_follows_budget:
            decay = DEFAULT_EPSILON_UPDATES * settings.transitions_per_update(n_envs)
            return max(self.start, settings.learning_starts) + round(decay)
        fraction = settings.exploration_fraction
        budget = max(0, self.progress.end - self.start)
        return self.start + round(budget * (_DEFAULT_EXPLORATION_FRACTION if fraction is None else fraction))

    def _lay_out_beta(self, settings: Hyperparameters, n_envs: int, updates: int, warm_up: int) -> None:
        stated = settings.beta_anneal_steps
        last_update = self._last_update(settings, n_envs, updates, warm_up)
        if stated is not None:
            horizon = stated
        elif settings.planned_timesteps is None or (last_update is None and not settings.prioritized):
            horizon = DEFAULT_BETA_UPDATES
        elif last_update is not None:
            horizon = last_update
        else:
            raise ValueError("With train_freq in episodes, the number of updates is unknown: set beta_anneal_steps.")
        self.beta_ramp = self.beta_ramp.ending_at(horizon, updates)

        if settings.prioritized and stated and last_update and updates < stated < last_update / 10:
            warnings.warn(
                f"beta_anneal_steps={stated:,} ends {stated / last_update:.1%} of the way through this run, which "
                f"makes {last_update:,} gradient steps ({self.remaining:,} transitions / {n_envs} envs / "
                f"train_freq {settings.train_freq.frequency} x {settings.gradient_steps} gradient steps, less the "
                "warm-up). To anneal over the whole run, give planned_timesteps in its place.",
                stacklevel=5,
            )

    def _last_update(self, settings: Hyperparameters, n_envs: int, updates: int, warm_up: int) -> int | None:
        """The count of updates at the end of the run, unless that depends on the episodes' lengths."""
        if settings.train_freq.unit is TrainFrequencyUnit.EPISODE:
            return None
        rollout = n_envs * settings.train_freq.frequency
        rounds = self.progress.end // rollout - (self.timesteps + warm_up) // rollout
        return updates + max(0, rounds) * (rollout if settings.gradient_steps < 0 else settings.gradient_steps)
