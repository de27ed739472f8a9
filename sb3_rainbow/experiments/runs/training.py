"""One run, from its settings to a finished folder."""

import dataclasses
import sys
import time
from contextlib import closing, suppress
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sb3_rainbow import evaluate
from sb3_rainbow.common.files import atomic_write
from sb3_rainbow.common.optimizers import require_finite_weights
from sb3_rainbow.evaluation import Evaluation
from sb3_rainbow.experiments.runs import building, defaults
from sb3_rainbow.experiments.runs.callbacks import BetweenSteps, LogBySteps, priming_callback, reset_callback
from sb3_rainbow.experiments.runs.folder import STEPS_COLUMN, RunFolder, reading, write_json
from sb3_rainbow.experiments.runs.log import ProgressReport, RunLogger, Totals, Tracker
from sb3_rainbow.experiments.runs.model_files import current_task, load_model, save_model
from sb3_rainbow.experiments.runs.settings import RunSettings
from sb3_rainbow.experiments.runs.validation import Validation
from sb3_rainbow.experiments.stopping import StopRequest, on_stop_signals

SECONDS_BETWEEN_SAVES = 60.0
_CHECKPOINT_SHARE_OF_TIME = 0.05


class Run:
    """A run in a folder: new, or picked up from the most that the folder holds."""

    def __init__(self, folder: RunFolder, report: ProgressReport, device: str = "auto") -> None:
        self.folder, self.settings, self._device = folder, folder.read_settings(), device
        self.stop = StopRequest()
        self.saved_steps = -1  # Those of model.zip.
        self.model, totals = self._pick_up()
        self.model.task = building.task_for(self.settings)  # Without what serves training alone.
        steps = self.model.num_timesteps
        self._rows = [row for row in folder.read_log() if row[STEPS_COLUMN] <= steps]
        self._tracker = Tracker(report, totals or Totals.from_log(self._rows))
        self._validation = Validation(self.settings, folder, self._tracker, self.stop)
        self._checkpointed_steps = steps
        self._model_due = self._checkpoint_due = time.monotonic() + SECONDS_BETWEEN_SAVES

    def _pick_up(self) -> tuple[Any, Totals | None]:
        """The model to carry on with, and the run's totals if it came from a checkpoint."""
        folder, settings = self.folder, self.settings
        if folder.model.exists():
            try:
                self.saved_steps = load_model(settings, folder.model, "cpu").num_timesteps
            except ValueError:
                if not folder.checkpoint.exists():  # Which makes up for a damaged model.
                    raise
        if folder.checkpoint.exists():
            with reading(folder.checkpoint, "delete it to carry on without it"):
                env = building.training_env(settings)
                model = settings.algorithm_class.load_checkpoint(folder.checkpoint, env, self._device)
            if changes := RunSettings().updated(model.checkpoint_extra["settings"]).differences(settings):
                raise ValueError(f"{folder.settings_file} has changed ({'; '.join(changes)}): undo that to resume.")
            if "validation" in model.checkpoint_extra:  # Where older runs kept them.
                write_json(folder.validations, model.checkpoint_extra["validation"][1], indent=None)
            # The checkpoint resumes exactly, but a model far ahead of it refills its buffer sooner.
            if self.saved_steps - model.num_timesteps <= (
                model.buffer_size if self.saved_steps < settings.steps else 0
            ):
                return model, Totals(**model.checkpoint_extra["totals"])
            env.close()
        if self.saved_steps < 0:
            return defaults.build_as_stored(settings, folder.read_hyperparameters(), self._device), None
        model = load_model(settings, folder.model, self._device, building.training_env(settings, self.saved_steps))
        if folder.replay_buffer.exists():
            with reading(folder.replay_buffer, "delete it to carry on without it"):
                model.load_replay_buffer(folder.replay_buffer)
        return model, None

    def _save_model(self) -> None:
        if self.model.num_timesteps > self.saved_steps:
            save_model(self.model, self.folder.model)
            self.saved_steps = self.model.num_timesteps
        self._model_due = time.monotonic() + SECONDS_BETWEEN_SAVES

    def _save_all(self) -> None:
        """The model first: it is what matters, and it may fit where the buffer does not."""
        self._save_model()
        started = time.monotonic()
        try:
            self._save_checkpoint()
        except (OSError, MemoryError) as error:
            print(f"The model is saved, but not the checkpoint: {error}", file=sys.stderr, flush=True)
        now, self._checkpointed_steps = time.monotonic(), self.model.num_timesteps
        self._checkpoint_due = max(self._model_due, now + (now - started) / _CHECKPOINT_SHARE_OF_TIME)

    def _save_checkpoint(self) -> None:
        require_finite_weights(self.model.policy)
        current_task(self.model)
        if self.settings.is_rainbow:
            state = {"settings": dataclasses.asdict(self.settings), "totals": dataclasses.asdict(self._tracker.totals)}
            self.model.save_checkpoint(self.folder.checkpoint, state)
        elif hasattr(self.model, "save_replay_buffer"):
            with atomic_write(self.folder.replay_buffer) as file:
                self.model.save_replay_buffer(file)

    def _between_steps(self) -> None:
        if self.stop.made:
            self._save_all()
            raise KeyboardInterrupt
        now, every = time.monotonic(), self.settings.checkpoint_every
        if now >= self._checkpoint_due or (
            every and self.model.num_timesteps // every > self._checkpointed_steps // every
        ):
            with self._tracker.paused():
                self._save_all()
        elif now >= self._model_due:
            with self._tracker.paused():
                self._save_model()

    def _learn(self) -> None:
        model, settings = self.model, self.settings
        callbacks: list[BaseCallback] = [self._tracker, BetweenSteps(self._between_steps), self._validation]
        if settings.resets:
            callbacks.append(reset_callback(model, settings))
        if settings.priming_gradient_steps:
            callbacks.append(priming_callback(model, settings.priming_gradient_steps))
        options: dict[str, Any] = {"reset_num_timesteps": False}
        if not settings.is_rainbow:
            callbacks.append(LogBySteps(settings.steps))
            options["log_interval"] = None
        try:
            model.learn(settings.steps - model.num_timesteps, callbacks, **options)
        except FloatingPointError:
            raise  # What was saved before it diverged is worth more.
        except Exception:
            with suppress(Exception):  # The first error is the one to report.
                self._save_all()
            raise

    def train(self) -> None:
        """Train to the end, and save the model. After a stop signal, save and raise KeyboardInterrupt."""
        model, settings, folder = self.model, self.settings, self.folder
        for leftover in folder.path.glob(".*.partial"):  # From a kill in mid-write.
            leftover.unlink()
        if not folder.hyperparameters.exists():
            write_json(folder.hyperparameters, defaults.describe(model, settings))
        logger = RunLogger(folder, self._rows, self._tracker)
        with closing(model.env), closing(logger), on_stop_signals(self.stop):
            model.set_logger(logger)
            if model.num_timesteps < settings.steps:
                self._learn()
            self._save_model()
            for callback in (self._tracker, self._validation):
                callback.init_callback(model)
            self._validation.play_if_due()  # If a stop cut the last one short.
            folder.remove_checkpoint()
        if self.stop.made:
            raise KeyboardInterrupt

    def finish(self, progress_bar: bool = False) -> Evaluation:
        """Evaluate the final model under the default rewards and rules, and mark the run as finished."""
        result = evaluate(self.model, current_task(self.model), self.settings.eval_games, progress_bar=progress_bar)
        training = {"steps": self.model.num_timesteps, "seconds": self._tracker.totals.seconds}
        summary = result.to_dict() | {"training": training, "validation": self._validation.summaries}
        write_json(self.folder.evaluation, summary, indent=None)
        return result
