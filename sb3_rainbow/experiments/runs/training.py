"""One run, from its settings to a finished folder."""

import dataclasses
import errno
import shutil
import sys
import time
from contextlib import closing, suppress
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sb3_rainbow import evaluate
from sb3_rainbow.common.counting import passes_a_multiple
from sb3_rainbow.common.files import atomic_write
from sb3_rainbow.common.optimizers import require_finite_weights
from sb3_rainbow.evaluation import Evaluation
from sb3_rainbow.experiments.runs import building, defaults, progress
from sb3_rainbow.experiments.runs.callbacks import BetweenSteps, LogBySteps, priming_callback, reset_callback
from sb3_rainbow.experiments.runs.folder import STEPS_COLUMN, RunFolder, reading, write_json
from sb3_rainbow.experiments.runs.log import ProgressReport, RunLogger, Totals, Tracker
from sb3_rainbow.experiments.runs.model_files import current_task, load_model, save_model
from sb3_rainbow.experiments.runs.progress import Progress
from sb3_rainbow.experiments.runs.settings import RunSettings
from sb3_rainbow.experiments.runs.validation import Validation, ValidationReport
from sb3_rainbow.experiments.stopping import StopRequest, on_stop_signals

SECONDS_BETWEEN_SAVES = 60.0
_CHECKPOINT_SHARE_OF_TIME = 0.05
# A checkpoint leaves room for the best model and for a new copy of either, which grow once there is optimiser state.
_MODELS_TO_LEAVE_ROOM_FOR = 4
_BYTES_FOR_LOGS = 2**20


class Run:
    """A run in a folder: new, or picked up from the most that the folder holds.

    :param report: told the steps so far and the mean score of recent games, after every step
    :param on_validation: told the steps so far and the result, after every validation
    """

    def __init__(
        self,
        folder: RunFolder,
        report: ProgressReport,
        device: str = "auto",
        on_validation: ValidationReport | None = None,
    ) -> None:
        self.folder = folder
        self.settings = folder.read_settings()
        self._device = device
        self.stop = StopRequest()
        self.saved_steps, saved_progress = self._read_saved_model()
        self.model, totals = self._pick_up(saved_progress)
        self.model.task = building.task_for(self.settings)  # Without what serves training alone.
        progress.detach(self.model)
        self._rows = self._log_up_to(self.model.num_timesteps)
        self._tracker = Tracker(report, totals)
        self._validation = Validation(self.settings, folder, self._tracker, self.stop, on_validation)
        self._checkpointed_steps = self.model.num_timesteps
        self._model_due = self._checkpoint_due = time.monotonic() + SECONDS_BETWEEN_SAVES

    def _read_saved_model(self) -> tuple[int, Progress | None]:
        """The steps of model.zip, or -1 if there is none to use, and the progress that it holds."""
        folder = self.folder
        if not folder.model.exists():
            return -1, None
        try:
            model = load_model(self.settings, folder.model, "cpu")
        except ValueError:
            if folder.checkpoint.exists():  # Which makes up for a damaged model.
                return -1, None
            raise
        with reading(folder.model, "put a good copy in its place"):
            return model.num_timesteps, Progress.saved_with(model)

    def _log_up_to(self, steps: int) -> list[dict[str, float]]:
        return [row for row in self.folder.read_log() if row[STEPS_COLUMN] <= steps]

    def _pick_up(self, saved_progress: Progress | None) -> tuple[Any, Totals]:
        """The model to carry on with, and the run's totals so far."""
        folder = self.folder
        settings = self.settings
        if folder.checkpoint.exists():
            model = self._load_checkpoint(saved_progress)
            # The checkpoint resumes exactly, but a model far ahead of it refills its buffer sooner.
            lag = self.saved_steps - model.num_timesteps
            allowed_lag = model.buffer_size if self.saved_steps < settings.steps else 0
            if lag <= allowed_lag:
                return model, Totals(**model.checkpoint_extra["totals"])
            model.env.close()
        if self.saved_steps >= 0:
            env, totals = self._env_and_totals(saved_progress)
            model = load_model(settings, folder.model, self._device, env)
            if folder.replay_buffer.exists():
                with reading(folder.replay_buffer, "delete it to carry on without it"):
                    model.load_replay_buffer(folder.replay_buffer)
            return model, totals
        if folder.origin.exists():
            raise FileNotFoundError(f"{folder.model} is gone, and held the weights to start from: start a new run.")
        return defaults.build_as_stored(settings, folder.read_hyperparameters(), self._device), Totals()

    def _env_and_totals(self, saved_progress: Progress | None) -> tuple[Any, Totals]:
        """A training env whose wrappers have come as far as when model.zip was saved, and the totals of then."""
        env = building.training_env(self.settings)
        steps = max(0, self.saved_steps)
        so_far = saved_progress or Progress.from_log(env, steps, self._log_up_to(steps))
        so_far.restore(env)
        return env, so_far.totals

    def _load_checkpoint(self, saved_progress: Progress | None) -> Any:
        folder = self.folder
        settings = self.settings
        env, _ = self._env_and_totals(saved_progress)  # For a checkpoint that could not hold the env.
        with reading(folder.checkpoint, "delete it to carry on without it"):
            model = settings.algorithm_class.load_checkpoint(folder.checkpoint, env, self._device)
        extra = model.checkpoint_extra
        settings_then = RunSettings().updated(extra["settings"] | {"steps": settings.steps})  # It may be extended.
        changes = settings_then.differences(settings)
        if changes:
            raise ValueError(f"{folder.settings_file} has changed ({'; '.join(changes)}): undo that to resume.")
        if "validation" in extra:  # Where older runs kept them.
            write_json(folder.validations, extra["validation"][1], indent=None)
        return model

    def _save_model(self) -> None:
        if self.model.num_timesteps > self.saved_steps:
            with Progress.of_run(self.model.env, self._tracker.totals).attached_to(self.model):
                self._write_model()
            self.saved_steps = self.model.num_timesteps
        self._model_due = time.monotonic() + SECONDS_BETWEEN_SAVES

    def _write_model(self) -> None:
        """On a full disk, the checkpoint makes way, unless it is all that the run has."""
        try:
            save_model(self.model, self.folder.model)
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            if not (is_full and self.folder.has_checkpoint and self.saved_steps >= 0):
                raise
            self.folder.remove_checkpoint()
            print("The checkpoint is deleted, to make room for the model.", file=sys.stderr, flush=True)
            save_model(self.model, self.folder.model)

    def _save_all(self) -> None:
        """The model first: it is what matters, and it may fit where the buffer does not."""
        self._save_model()
        started = time.monotonic()
        try:
            self._save_checkpoint()
            self._leave_room_for_models()
        except (OSError, MemoryError) as error:
            print(f"The model is saved, but not the checkpoint: {error}", file=sys.stderr, flush=True)
        now = time.monotonic()
        self._checkpointed_steps = self.model.num_timesteps
        self._checkpoint_due = max(self._model_due, now + (now - started) / _CHECKPOINT_SHARE_OF_TIME)

    def _leave_room_for_models(self) -> None:
        folder = self.folder
        needed = _MODELS_TO_LEAVE_ROOM_FOR * folder.model.stat().st_size + _BYTES_FOR_LOGS
        if folder.has_checkpoint and shutil.disk_usage(folder.path).free < needed:
            folder.remove_checkpoint()
            raise OSError("it would leave the disk no room for the next model.")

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
        now = time.monotonic()
        every = self.settings.checkpoint_every
        is_asked_for = every is not None and passes_a_multiple(
            self._checkpointed_steps, self.model.num_timesteps, every
        )
        if now >= self._checkpoint_due or is_asked_for:
            with self._tracker.paused():
                self._save_all()
        elif now >= self._model_due:
            with self._tracker.paused():
                self._save_model()

    def _learn(self) -> None:
        model = self.model
        settings = self.settings
        callbacks: list[BaseCallback] = [self._tracker, BetweenSteps(self._between_steps), self._validation]
        if settings.resets:
            callbacks.append(reset_callback(model, settings))
        if settings.priming_gradient_steps:
            callbacks.append(priming_callback(model, settings.priming_gradient_steps))
        options: dict[str, Any] = {"reset_num_timesteps": False}
        if not settings.is_rainbow:
            callbacks.append(LogBySteps(settings.steps))
            options["log_interval"] = None
        elif model.num_timesteps and not model.remaining_timesteps and callable(model.learning_rate):
            model.planned_timesteps = settings.steps  # An extension, whose schedule should not start over.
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
        model = self.model
        settings = self.settings
        folder = self.folder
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
        settings = self.settings
        task = current_task(self.model)
        result = evaluate(
            self.model, task, settings.eval_games, max_steps=settings.eval_max_steps, progress_bar=progress_bar
        )
        training = {"steps": self.model.num_timesteps, "seconds": self._tracker.totals.seconds}
        summary = result.to_dict() | {"training": training, "validation": self._validation.summaries}
        write_json(self.folder.evaluation, summary, indent=None)
        return result
