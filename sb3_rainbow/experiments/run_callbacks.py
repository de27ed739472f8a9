"""The callbacks that a run attaches to its model."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_rainbow import EvaluationCallback, PeriodicResetCallback, RainbowDQN, checks
from sb3_rainbow.envs import innermost, names_its_outcomes
from sb3_rainbow.experiments.settings import RunSettings
from sb3_rainbow.results import Evaluation

ProgressReport = Callable[[int, float], None]  # Steps so far, and the mean score of recent games.
PRIMING_TRANSITIONS = 100


@dataclass
class Totals:
    """What a run has seen, over all its resumes."""

    games: int = 0
    score_sum: float = 0.0
    record: float = -np.inf
    seconds: float = 0.0
    recent_scores: list[float] = field(default_factory=list)


class Tracker(BaseCallback):
    """Logs scores and wall time, and reports progress."""

    def __init__(self, report: ProgressReport) -> None:
        super().__init__()
        self._report, self.totals = report, Totals()

    def _on_training_start(self) -> None:
        self._last_time = time.perf_counter()
        self._snake = innermost(self.training_env) if names_its_outcomes(self.training_env.unwrapped) else None
        self._window = max(100, self.training_env.num_envs)

    def _on_step(self) -> bool:
        now, totals, record = time.perf_counter(), self.totals, self.logger.record
        totals.seconds, self._last_time = totals.seconds + now - self._last_time, now
        ended = [self.locals["infos"][env] for env in np.flatnonzero(self.locals["dones"]).tolist()]
        scores = [info["score"] if self._snake else info["episode"]["r"] for info in ended]
        if scores:
            totals.recent_scores = (totals.recent_scores + scores)[-self._window :]
            totals.record = max(totals.record, *scores)
            totals.games, totals.score_sum = totals.games + len(scores), totals.score_sum + sum(scores)
        mean = sum(totals.recent_scores) / len(totals.recent_scores) if totals.games else np.nan
        if totals.games:
            record("rollout/score_mean", mean)
            record("rollout/score_record", totals.record)
        if self._snake:
            record("rollout/live_length_mean", float(self._snake.batch.games.snakes["length"].mean()))
        # Running totals, from which any window's mean follows exactly.
        record("rollout/games", totals.games, exclude="tensorboard")
        record("rollout/score_sum", totals.score_sum, exclude="tensorboard")
        record("time/training_seconds", round(totals.seconds, 2))
        self._report(self.num_timesteps, mean)
        return True

    @contextmanager
    def paused(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._last_time += time.perf_counter() - started


class Validation(EvaluationCallback):
    """Keeps each result as plain values, and its time out of the training time."""

    def __init__(self, settings: RunSettings, best_model: Path, tracker: Tracker) -> None:
        every = max(1, settings.steps // max(1, settings.validations))
        super().__init__(None, every, settings.validation_games, best_model)
        self._tracker = tracker
        self.summaries: list[dict[str, Any]] = []

    def evaluate_now(self) -> Evaluation:
        with self._tracker.paused():
            result = super().evaluate_now()
        when = {"steps": self.model.num_timesteps, "seconds": self._tracker.totals.seconds}
        self.summaries.append(when | result.to_dict())
        return result


class BetweenSteps(BaseCallback):
    """Calls ``action`` when no step is half done."""

    def __init__(self, action: Callable[[], None]) -> None:
        super().__init__()
        self._action = action

    def _on_rollout_start(self) -> None:
        self._action()

    def _on_step(self) -> bool:
        return True


def priming_callback(model: RainbowDQN, gradient_steps: int) -> BaseCallback:
    """Heavy training on the first transitions, which brings on primacy bias (Nikishin et al. 2022)."""

    def prime_once() -> None:
        if 0 <= model.num_timesteps - PRIMING_TRANSITIONS < model.n_envs * model.train_freq.frequency:
            updates = model._n_updates
            model.train(gradient_steps, model.batch_size)
            model._n_updates = updates  # So that beta and resets keep the schedule of an unprimed run.

    return BetweenSteps(prime_once)


def reset_callback(model: RainbowDQN, settings: RunSettings) -> PeriodicResetCallback:
    """``resets.times`` spreads that many resets evenly over the run. Other keys are the callback's."""
    arguments = dict(settings.resets)
    if "times" in arguments:
        times = checks.whole_number("resets.times", arguments.pop("times"), 1)
        rollouts = settings.steps / (model.n_envs * model.train_freq.frequency)
        updates = settings.steps if model.gradient_steps < 0 else rollouts * model.gradient_steps
        return PeriodicResetCallback(max(1, round(updates / (times + 1))), max_resets=times, **arguments)
    return PeriodicResetCallback(**arguments)
