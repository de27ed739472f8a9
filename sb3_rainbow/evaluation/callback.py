"""Evaluation during training."""

import math
import os
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, EventCallback

from sb3_rainbow.common import checks, files, generators
from sb3_rainbow.common.counting import passes_a_multiple
from sb3_rainbow.envs import innermost
from sb3_rainbow.evaluation.eval_env import open_eval_env, task_of_player
from sb3_rainbow.evaluation.playing import evaluate
from sb3_rainbow.evaluation.scores import Evaluation

VALIDATION_SEED = 1_000_000  # Apart from evaluate's default seeds, so that those stay fit to report.


class EvaluationCallback(EventCallback):
    """Runs :func:`~sb3_rainbow.evaluate` every so many transitions, logs both modes, and keeps the best model.

    A model's score is its mean in its better mode. A run that is resumed keeps the best score that it had.

    :param eval_env: as for ``evaluate``, but not the training env itself
    :param every_timesteps: in transitions over all envs, unlike SB3's ``eval_freq``
    :param best_model_path: the file for the model with the best score
    :param callback_on_new_best: as in SB3's EvalCallback, such as ``StopTrainingOnRewardThreshold``
    :param callback_after_eval: as in SB3's EvalCallback, such as ``StopTrainingOnNoModelImprovement``
    """

    def __init__(
        self,
        eval_env: Any = None,
        every_timesteps: int = 1_000_000,
        n_games: int = 64,
        best_model_path: str | os.PathLike[str] | None = None,
        seed: int = VALIDATION_SEED,
        max_steps: int | None = None,
        verbose: int = 0,
        callback_on_new_best: BaseCallback | None = None,
        callback_after_eval: BaseCallback | None = None,
    ) -> None:
        super().__init__(callback_after_eval, verbose)
        self.eval_env = eval_env
        self.every_timesteps = checks.whole_number("every_timesteps", every_timesteps, 1)
        self.n_games = checks.whole_number("n_games", n_games, 1)
        self.best_model_path = best_model_path
        self.seed = checks.whole_number("seed", seed, 0)
        self.max_steps = None if max_steps is None else checks.whole_number("max_steps", max_steps, 1)
        self.callback_on_new_best = callback_on_new_best
        if callback_on_new_best is not None:
            callback_on_new_best.parent = self
        self.best_mean = -math.inf
        self.last_mean_reward = -math.inf
        self.history: list[tuple[int, Evaluation]] = []
        self._is_resumed = False

    @property
    def best_mean_reward(self) -> float:
        """SB3's name for ``best_mean``, which its child callbacks read."""
        return self.best_mean

    def _init_callback(self) -> None:
        self._check_eval_env()
        self._is_resumed = self.best_mean == -math.inf and self._carries_on_a_run()
        if self.callback_on_new_best is not None:
            self.callback_on_new_best.init_callback(self.model)

    def _carries_on_a_run(self) -> bool:
        has_filled_this_file = self.best_model_path is not None and self._name in _best_means(self.model)
        return self.model.num_timesteps > 0 or has_filled_this_file

    def _check_eval_env(self) -> None:
        """An env that would be refused is refused now, and not after an hour of training."""
        if innermost(self.eval_env) is innermost(self.training_env):
            raise ValueError("eval_env is the training env, whose games it would reset: pass another, or none.")
        with generators.restored(), open_eval_env(self.model, self.eval_env, 1):
            pass

    def _on_training_start(self) -> None:
        super()._on_training_start()
        if self.callback_on_new_best is not None:
            self.callback_on_new_best.on_training_start(self.locals, self.globals)

    def update_child_locals(self, locals_: dict[str, Any]) -> None:
        super().update_child_locals(locals_)
        if self.callback_on_new_best is not None:
            self.callback_on_new_best.update_locals(locals_)

    def _on_step(self) -> bool:
        steps_before = self.num_timesteps - self.training_env.num_envs
        if not passes_a_multiple(steps_before, self.num_timesteps, self.every_timesteps):
            return True
        is_new_best = self.record(self.play())
        goes_on = True
        if is_new_best and self.callback_on_new_best is not None:
            goes_on = self.callback_on_new_best.on_step()
        return goes_on and self._on_event()

    def evaluate_now(self) -> Evaluation:
        """Evaluate out of turn. This calls no child callback."""
        result = self.play()
        self.record(result)
        return result

    def play(self) -> Evaluation:
        """Evaluate the model. This leaves the run as it is, so it may be interrupted."""
        if self._is_resumed:
            self.best_mean = self._best_mean_before_resume()
            self._is_resumed = False
        return self.evaluate(self.model)

    def record(self, result: Evaluation) -> bool:
        """Log a result, and keep the model if it is the best so far. Returns whether it is."""
        self.history.append((self.model.num_timesteps, result))
        self.last_mean_reward = result.better_mean
        is_new_best = result.better_mean > self.best_mean
        if is_new_best:
            # Saved with the model, so that a resumed run finds it in a checkpoint, and in the best model's file.
            model: Any = self.model
            model.best_means = _best_means(model) | {self._name: result.better_mean}
            if self.best_model_path is not None:
                self.save_best_model(Path(self.best_model_path))
            self.best_mean = result.better_mean
        for mode, games in (("noise_off", result.noise_off), ("noise_on", result.noise_on)):
            self.logger.record(f"eval/mean_{mode}", games.mean)
            self.logger.record(f"eval/near_zero_{mode}", games.near_zero)
        self.logger.record("time/total_timesteps", self.model.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.model.num_timesteps)
        if self.verbose:
            print(result)
        return is_new_best

    @property
    def _name(self) -> str:
        """Tells this callback's best score from those of the model's other callbacks."""
        return f"{Path(self.best_model_path or '').name} {self.n_games} games from seed {self.seed}"

    def _best_mean_before_resume(self) -> float:
        if self.best_model_path is None:
            return _best_means(self.model).get(self._name, -math.inf)
        path = files.path_for(self.best_model_path, "model")
        if not path.exists():
            return -math.inf
        with generators.restored():
            best = self.load_best_model(path)  # Which may be newer than the checkpoint.
        recorded = _best_means(best).get(self._name)
        return self.evaluate(best).better_mean if recorded is None else recorded

    # A subclass may play and store its models in a way of its own.

    def evaluate(self, model: Any) -> Evaluation:
        return evaluate(model, self.eval_env, self.n_games, self.seed, self.max_steps)

    def save_best_model(self, path: Path) -> None:
        self.model.save(os.fspath(path))

    def load_best_model(self, path: Path) -> Any:
        best: Any = type(self.model).load(path, device=self.model.device)
        if task_of_player(best).refusal:  # Its file need not hold the env, which is the one in training.
            best.task = task_of_player(self.model)
        return best


def _best_means(model: Any) -> dict[str, float]:
    return getattr(model, "best_means", {})
