"""Evaluations during a run, and the best model among them."""

from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sb3_rainbow import evaluate
from sb3_rainbow.evaluation import Evaluation
from sb3_rainbow.evaluation.callback import VALIDATION_SEED
from sb3_rainbow.experiments.runs.folder import RunFolder, write_json
from sb3_rainbow.experiments.runs.log import Tracker
from sb3_rainbow.experiments.runs.model_files import current_task, load_model, save_model
from sb3_rainbow.experiments.runs.settings import RunSettings
from sb3_rainbow.experiments.stopping import StopRequest


def _better_mean(result: Evaluation) -> float:
    return max(result.noise_off.mean, result.noise_on.mean)


class Validation(BaseCallback):
    """Unlike EvaluationCallback, this gives way to a stop request, and makes up for it after the resume."""

    def __init__(self, settings: RunSettings, folder: RunFolder, tracker: Tracker, stop: StopRequest) -> None:
        super().__init__()
        self._settings, self._folder, self._tracker, self._stop = settings, folder, tracker, stop
        self._every = max(1, settings.steps // max(1, settings.validations))
        self._best: Evaluation | None = None
        self.summaries: list[dict[str, Any]] = []

    def _init_callback(self) -> None:
        self.summaries = self._folder.read_validations(self.model.num_timesteps)

    def _on_step(self) -> bool:
        self.play_if_due()
        return True

    def play_if_due(self) -> None:
        last = self.summaries[-1]["steps"] if self.summaries else 0
        if self._settings.validations and self.model.num_timesteps // self._every > last // self._every:
            with self._tracker.paused():
                if result := self._stop.cut_short(self._play_and_know_the_best):
                    self._keep(result)

    def _play(self, model: Any) -> Evaluation:
        return evaluate(model, current_task(model), self._settings.validation_games, VALIDATION_SEED)

    def _play_and_know_the_best(self) -> Evaluation:
        # After a resume it plays again, since it may be newer than the checkpoint.
        if self._best is None and self._folder.best_model.exists():
            self._best = self._play(load_model(self._settings, self._folder.best_model, str(self.model.device)))
        return self._play(self.model)

    def _keep(self, result: Evaluation) -> None:
        if self._best is None or _better_mean(result) > _better_mean(self._best):
            save_model(self.model, self._folder.best_model)
            self._best = result
        when = {"steps": self.model.num_timesteps, "seconds": self._tracker.totals.seconds}
        self.summaries.append(when | result.to_dict())
        write_json(self._folder.validations, self.summaries, indent=None)
        for mode, games in (("noise_off", result.noise_off), ("noise_on", result.noise_on)):
            self.logger.record(f"eval/mean_{mode}", games.mean)
            self.logger.record(f"eval/near_zero_{mode}", games.near_zero)
        self.logger.dump(self.model.num_timesteps)
