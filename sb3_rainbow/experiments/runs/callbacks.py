"""The callbacks that a run's settings ask for."""

from collections.abc import Callable
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_rainbow import PeriodicResetCallback
from sb3_rainbow.common import checks
from sb3_rainbow.experiments.runs.settings import RunSettings

PRIMING_TRANSITIONS = 100
_LOG_ROWS = 100


class LogBySteps(BaseCallback):
    """For other algorithms, whose own logs count episodes: with many envs, that is several rows a step."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self._gap = max(1, steps // _LOG_ROWS)

    def _on_step(self) -> bool:
        if self.num_timesteps % self._gap < self.model.n_envs:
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


def priming_callback(model: Any, gradient_steps: int) -> BaseCallback:
    """Heavy training on the first transitions, which brings on primacy bias (Nikishin et al. 2022)."""

    def prime_once() -> None:
        if 0 <= model.num_timesteps - PRIMING_TRANSITIONS < model.n_envs * model.train_freq.frequency:
            updates = model.n_updates
            model.train(gradient_steps, model.batch_size)
            model.n_updates = updates  # So that beta and resets keep the schedule of an unprimed run.

    return BetweenSteps(prime_once)


def reset_callback(model: Any, settings: RunSettings) -> PeriodicResetCallback:
    """``resets.times`` spreads that many resets evenly over the run. Other keys are the callback's."""
    if not isinstance(model, OffPolicyAlgorithm):
        raise ValueError(f"resets need a replay buffer to relearn from, and {type(model).__name__} has none.")
    arguments = dict(settings.resets)
    if "times" in arguments:
        times = checks.whole_number("resets.times", arguments.pop("times"), 1)
        rollouts = settings.steps / (model.n_envs * model.train_freq.frequency)  # type: ignore[union-attr]
        updates = settings.steps if model.gradient_steps < 0 else rollouts * model.gradient_steps
        return PeriodicResetCallback(max(1, round(updates / (times + 1))), max_resets=times, **arguments)
    return PeriodicResetCallback(**arguments)
