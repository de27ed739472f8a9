"""The callbacks that a run's settings ask for."""

import math
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_rainbow import PeriodicResetCallback
from sb3_rainbow.common import checks
from sb3_rainbow.common.counting import passes_a_multiple
from sb3_rainbow.experiments.runs.settings import RunSettings

PRIMING_TRANSITIONS = 100
_LOG_ROWS = 100


class LogBySteps(BaseCallback):
    """For other algorithms, whose own logs count episodes: with many envs, that is several rows a step."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self._gap = max(1, steps // _LOG_ROWS)

    def _on_step(self) -> bool:
        if passes_a_multiple(self.num_timesteps - self.model.n_envs, self.num_timesteps, self._gap):
            self.model.dump_logs()
        return True


class BetweenSteps(BaseCallback):
    """Calls ``action`` when no step is half done."""

    def __init__(self, action: Callable[[], None]) -> None:
        super().__init__()
        self._action = action

    def _on_rollout_start(self) -> None:
        self._action()

    def _on_step(self) -> bool:
        return True


def priming_step(model: Any) -> int:
    """The start of the first rollout that has enough transitions behind it."""
    rollout = model.n_envs * model.train_freq.frequency
    return math.ceil(PRIMING_TRANSITIONS / rollout) * rollout


def priming_callback(model: Any, gradient_steps: int) -> BaseCallback:
    """Heavy training on the first transitions, which brings on primacy bias (Nikishin et al. 2022)."""

    def prime_once() -> None:
        rollout = model.n_envs * model.train_freq.frequency
        has_just_got_enough = PRIMING_TRANSITIONS <= model.num_timesteps < PRIMING_TRANSITIONS + rollout
        if has_just_got_enough:
            updates = model.n_updates
            model.train(gradient_steps, model.batch_size)
            model.n_updates = updates  # So that beta and resets keep the schedule of an unprimed run.

    return BetweenSteps(prime_once)


def most_updates(model: Any, settings: RunSettings) -> float:
    """The gradient steps that the run would make if it had no warm-up."""
    if model.gradient_steps < 0:
        return settings.steps
    rollouts = settings.steps / (model.n_envs * model.train_freq.frequency)
    return rollouts * model.gradient_steps


def reset_callback(model: Any, settings: RunSettings) -> PeriodicResetCallback:
    """``resets.times`` spreads that many resets evenly over the run. Other keys are the callback's."""
    if not isinstance(model, OffPolicyAlgorithm):
        raise ValueError(f"resets need a replay buffer to relearn from, and {type(model).__name__} has none.")
    arguments = dict(settings.resets)
    if "times" not in arguments:
        return PeriodicResetCallback(**arguments)
    times = checks.whole_number("resets.times", arguments.pop("times"), 1)
    if arguments.keys() & {"every_gradient_steps", "max_resets"}:
        raise ValueError("resets.times sets every_gradient_steps and max_resets: give it or them, not both.")
    interval = max(1, round(most_updates(model, settings) / (times + 1)))
    return PeriodicResetCallback(interval, max_resets=times, **arguments)
