"""Evaluations during a run, and the best model among them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from sb3_rainbow import EvaluationCallback, evaluate
from sb3_rainbow.common.counting import passes_a_multiple
from sb3_rainbow.evaluation import Evaluation
from sb3_rainbow.experiments.runs.folder import RunFolder, write_json
from sb3_rainbow.experiments.runs.log import Tracker
from sb3_rainbow.experiments.runs.model_files import current_task, load_model, save_model
from sb3_rainbow.experiments.runs.settings import RunSettings
from sb3_rainbow.experiments.stopping import StopRequest

ValidationReport = Callable[[int, Evaluation], None]


class Validation(EvaluationCallback):
    """It keeps its results in the run's folder, gives way to a stop request, and makes up for it after the resume."""

    def __init__(
        self,
        settings: RunSettings,
        folder: RunFolder,
        tracker: Tracker,
        stop: StopRequest,
        report: ValidationReport | None,
    ) -> None:
        every = max(1, settings.steps // max(1, settings.validations))
        super().__init__(
            every_timesteps=every,
            n_games=settings.validation_games,
            best_model_path=folder.best_model,
            max_steps=settings.eval_max_steps,
        )
        self._settings = settings
        self._folder = folder
        self._tracker = tracker
        self._stop = stop
        self._report = report
        self.summaries: list[dict[str, Any]] = []

    def _init_callback(self) -> None:
        super()._init_callback()
        self.summaries = self._folder.read_validations(self.model.num_timesteps)

    def _carries_on_a_run(self) -> bool:
        return True  # The folder is this run's alone, even if the run starts over from step 0.

    def _check_eval_env(self) -> None:
        """The run's settings were checked before its folder was made."""

    def _on_step(self) -> bool:
        self.play_if_due()
        return True

    def play_if_due(self) -> None:
        steps = self.model.num_timesteps
        last_steps = self.summaries[-1]["steps"] if self.summaries else 0
        is_due = passes_a_multiple(last_steps, steps, self.every_timesteps)
        if not (self._settings.validations and is_due):
            return
        with self._tracker.paused():
            if result := self._stop.cut_short(self.play):
                self.record(result)
                self.summaries.append({"steps": steps, "seconds": self._tracker.totals.seconds} | result.to_dict())
                write_json(self._folder.validations, self.summaries, indent=None)
                if self._report is not None:
                    self._report(steps, result)

    def evaluate(self, model: Any) -> Evaluation:
        return evaluate(model, current_task(model), self.n_games, self.seed, self.max_steps)

    def save_best_model(self, path: Path) -> None:
        save_model(self.model, path)

    def load_best_model(self, path: Path) -> Any:
        return load_model(self._settings, path, str(self.model.device))
