"""One run, from its settings to a finished folder."""

import dataclasses
import json
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from gymnasium import spaces
from gymnasium.vector import VectorEnv
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

from sb3_rainbow import HoldThenDecay, RainbowDQN, evaluate
from sb3_rainbow.envs import innermost, make_vector_env, names_its_outcomes
from sb3_rainbow.experiments.run_callbacks import (
    BetweenSteps,
    ProgressReport,
    Totals,
    Tracker,
    Validation,
    priming_callback,
    reset_callback,
)
from sb3_rainbow.experiments.run_folder import STEPS_COLUMN, CsvLog, RunFolder
from sb3_rainbow.experiments.settings import RunSettings
from sb3_rainbow.files import write_text
from sb3_rainbow.hyperparameters import NAMES
from sb3_rainbow.results import Evaluation
from snake_gym.lanes import LaneShaping


class Interrupted(Exception):
    """Ctrl-C stopped the run, and its model and checkpoint are saved."""


def make_training_env(settings: RunSettings) -> VectorEnv:
    env = make_vector_env(settings.env, settings.n_envs, **settings.env_kwargs | settings.training_env_kwargs)
    penalties = settings.lane_penalty, settings.crash_penalty
    return LaneShaping(env, *penalties, settings.phase_in_steps) if any(penalties) else env


def _policy_for(env: VectorEnv) -> str:
    space = env.single_observation_space
    if isinstance(space, spaces.Dict):
        return "MultiInputPolicy"
    if names_its_outcomes(env):
        return "SnakePolicy" if innermost(env).batch.config.observation in ("board", "planes") else "MlpPolicy"
    return "CnnPolicy" if len(space.shape or ()) == 3 else "MlpPolicy"


def build_model(settings: RunSettings, device: str = "auto") -> RainbowDQN:
    """This is also the check of the settings: whatever is wrong with them raises here."""
    env, hyperparameters = make_training_env(settings), dict(settings.hyperparameters)
    if settings.peak_learning_rate is not None:
        hyperparameters.setdefault("learning_rate", HoldThenDecay(settings.peak_learning_rate))
    model = RainbowDQN(settings.policy or _policy_for(env), env, seed=settings.seed, device=device, **hyperparameters)
    model.env_recipe = {"id": settings.env, "kwargs": settings.env_kwargs}
    if settings.resets:
        reset_callback(model, settings).init_callback(model)
    return model


def describe_hyperparameters(model: RainbowDQN) -> dict[str, Any]:
    """With the defaults filled in, as plain values."""
    resolved = {name: getattr(model, name) for name in NAMES} | {"policy_kwargs": model.policy.architecture()}
    return json.loads(json.dumps(resolved, default=repr))


class Run:
    """A run in a folder, new or picked up from its last checkpoint."""

    def __init__(self, folder: RunFolder, report: ProgressReport, device: str = "auto") -> None:
        self.folder, self.settings = folder, folder.read_settings()
        settings = self.settings
        self._tracker = Tracker(report)
        self._validation = Validation(settings, folder.best_model, self._tracker)
        if folder.checkpoint.exists():
            self._load_checkpoint(device)
        else:
            self.model = build_model(settings, device)
        self._checkpointed_at = self.model.num_timesteps
        self._stop_requested = False

    def _save_checkpoint(self) -> None:
        extra = {
            "settings": dataclasses.asdict(self.settings),
            "totals": dataclasses.asdict(self._tracker.totals),
            "validation": (self._validation.best_mean, self._validation.summaries),
        }
        self.model.save_checkpoint(self.folder.checkpoint, extra)
        self._checkpointed_at = self.model.num_timesteps

    def _load_checkpoint(self, device: str) -> None:
        self.model = RainbowDQN.load_checkpoint(self.folder.checkpoint, make_training_env(self.settings), device)
        extra = self.model.checkpoint_extra
        if RunSettings().updated(extra["settings"]) != self.settings:
            raise ValueError(
                f"{self.folder.settings_file} has changed since the checkpoint: undo the change to resume."
            )
        self.model.env_recipe = {"id": self.settings.env, "kwargs": self.settings.env_kwargs}
        self._tracker.totals = Totals(**extra["totals"])
        self._validation.best_mean, self._validation.summaries = extra["validation"]

    def _checkpoint_if_due(self) -> None:
        every = self.settings.checkpoint_every
        if self._stop_requested or self.model.num_timesteps // every > self._checkpointed_at // every:
            with self._tracker.paused():
                self._save_checkpoint()
        if self._stop_requested:
            self.model.save(self.folder.model)
            raise Interrupted

    @contextmanager
    def _deferred_interrupt(self) -> Iterator[None]:
        """Let the first Ctrl-C wait for the step to end, so that what is saved is consistent."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def request_stop(*_: Any) -> None:
            self._stop_requested = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        previous = signal.signal(signal.SIGINT, request_stop)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)

    def train(self) -> None:
        """Train to the end, and save the model. Raises :class:`Interrupted` after Ctrl-C."""
        model, settings, folder = self.model, self.settings, self.folder
        for leftover in folder.path.glob(".*.partial"):  # From a kill in mid-write.
            leftover.unlink()
        write_text(folder.hyperparameters, json.dumps(describe_hyperparameters(model), indent=2) + "\n")
        rows = [row for row in folder.read_log() if row[STEPS_COLUMN] <= model.num_timesteps]
        callbacks: list[BaseCallback] = [self._tracker, BetweenSteps(self._checkpoint_if_due)]
        if settings.validations:
            callbacks.append(self._validation)
        if settings.resets:
            callbacks.append(reset_callback(model, settings))
        if settings.priming_gradient_steps:
            callbacks.append(priming_callback(model, settings.priming_gradient_steps))

        tensorboard = TensorBoardOutputFormat(str(folder.path / "tensorboard"))
        with closing(Logger(str(folder.path), [CsvLog(folder.log, rows), tensorboard])) as logger:
            model.set_logger(logger)
            with self._deferred_interrupt():
                if model.num_timesteps < settings.steps:
                    model.learn(settings.steps - model.num_timesteps, callbacks, reset_num_timesteps=False)
                model.save(folder.model)
                self._save_checkpoint()  # So that a kill during the evaluation costs no training.
        if self._stop_requested:
            raise Interrupted

    def finish(self) -> Evaluation:
        """Evaluate the final model under the default rewards and rules, and mark the run as finished."""
        result = evaluate(self.model, n_games=self.settings.eval_games)
        training = {"steps": self.model.num_timesteps, "seconds": self._tracker.totals.seconds}
        summary = result.to_dict() | {"training": training, "validation": self._validation.summaries}
        write_text(self.folder.evaluation, json.dumps(summary) + "\n")
        self.folder.checkpoint.unlink(missing_ok=True)
        return result
