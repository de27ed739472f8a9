"""Evaluation during training."""

import math
import os
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sb3_rainbow.common import checks, generators
from sb3_rainbow.envs import innermost
from sb3_rainbow.evaluation.arena import arena
from sb3_rainbow.evaluation.playing import DEFAULT_MAX_STEPS, evaluate
from sb3_rainbow.evaluation.scores import Evaluation

VALIDATION_SEED = 1_000_000  # Apart from evaluate's default seeds, so that those stay fit to report.


class EvaluationCallback(BaseCallback):
    """Runs :func:`~sb3_rainbow.evaluate` every so many transitions, logs both modes, and keeps the best model.

    :param eval_env: as for ``evaluate``, but not the training env itself
    :param every_timesteps: in transitions over all envs, unlike SB3's ``eval_freq``
    :param best_model_path: the file for the model with the best mean, in its better mode
    """

    def __init__(
        self,
        eval_env: Any = None,
        every_timesteps: int = 1_000_000,
        n_games: int = 64,
        best_model_path: str | os.PathLike[str] | None = None,
        seed: int = VALIDATION_SEED,
        max_steps: int = DEFAULT_MAX_STEPS,
        verbose: int = 0,
    ) -> None:
        super().__init__(verbose)
        self.eval_env, self.best_model_path = eval_env, best_model_path
        self.every_timesteps = checks.whole_number("every_timesteps", every_timesteps, 1)
        self.n_games, self.seed = checks.whole_number("n_games", n_games, 1), checks.whole_number("seed", seed, 0)
        self.max_steps = checks.whole_number("max_steps", max_steps, 1)
        self.best_mean = -math.inf
        self.history: list[tuple[int, Evaluation]] = []

    def _init_callback(self) -> None:
        if innermost(self.eval_env) is innermost(self.training_env):
            raise ValueError("eval_env is the training env, whose games it would reset: pass another, or none.")
        with generators.restored(), arena(self.model, self.eval_env, 1):
            pass  # An env that would be refused is refused now, not after an hour of training.

    def _on_step(self) -> bool:
        if self.num_timesteps % self.every_timesteps < self.training_env.num_envs:
            self.evaluate_now()
        return True

    def evaluate_now(self) -> Evaluation:
        result = evaluate(self.model, self.eval_env, self.n_games, self.seed, self.max_steps)
        self.history.append((self.model.num_timesteps, result))
        for mode, games in (("noise_off", result.noise_off), ("noise_on", result.noise_on)):
            self.logger.record(f"eval/mean_{mode}", games.mean)
            self.logger.record(f"eval/near_zero_{mode}", games.near_zero)
        self.logger.record("time/total_timesteps", self.model.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.model.num_timesteps)
        if self.verbose:
            print(result)
        mean = max(result.noise_off.mean, result.noise_on.mean)
        if mean > self.best_mean:
            if self.best_model_path is not None:
                self.model.save(os.fspath(self.best_model_path))
            self.best_mean = mean
        return result
