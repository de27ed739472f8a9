"""One run, from its settings to a finished folder."""

import dataclasses
import json
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

from sb3_rainbow import EvaluationCallback, HoldThenDecay, PeriodicResetCallback, RainbowDQN, evaluate
from sb3_rainbow.envs import innermost, make_vector_env, names_its_outcomes
from sb3_rainbow.experiments.run_folder import STEPS_COLUMN, CsvLog, RunFolder
from sb3_rainbow.experiments.settings import RunSettings
from sb3_rainbow.files import write_text
from sb3_rainbow.hyperparameters import NAMES
from sb3_rainbow.results import Evaluation
from snake_gym.lanes import LaneShaping

ProgressReport = Callable[[int, float], None]  # Steps so far, and the mean score of recent games.


class Interrupted(Exception):
    """Ctrl-C stopped the run, and its model and checkpoint are saved."""


def make_training_env(settings: RunSettings) -> VectorEnv:
    env = make_vector_env(settings.env, settings.n_envs, **settings.env_kwargs | settings.training_env_kwargs)
    return LaneShaping(env, settings.lane_penalty) if settings.lane_penalty else env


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
        PeriodicResetCallback(**settings.resets).init_callback(model)
    return model


class _Tracker(BaseCallback):
    """Logs scores and the wall time over all resumes, and reports progress."""

    def __init__(self, report: ProgressReport, window: int) -> None:
        super().__init__()
        self._report = report
        self.scores: deque[float] = deque(maxlen=window)
        self.record = -np.inf
        self.seconds = 0.0

    def _on_training_start(self) -> None:
        self._last_time = time.perf_counter()
        self._snake = innermost(self.training_env) if names_its_outcomes(self.training_env.unwrapped) else None

    def _on_step(self) -> bool:
        now = time.perf_counter()
        self.seconds, self._last_time = self.seconds + now - self._last_time, now
        ended = [self.locals["infos"][env] for env in np.flatnonzero(self.locals["dones"]).tolist()]
        scores = [info["score"] if self._snake else info["episode"]["r"] for info in ended]
        self.scores.extend(scores)
        if scores or self.n_calls == 1:
            self.record = max([self.record, *scores])
            self._mean = sum(self.scores) / len(self.scores) if self.scores else np.nan
        if self.scores:
            self.logger.record("rollout/score_mean", self._mean)
            self.logger.record("rollout/score_record", self.record)
        if self._snake:
            self.logger.record("rollout/live_length_mean", float(self._snake.batch.games.snakes["length"].mean()))
        self.logger.record("time/training_seconds", round(self.seconds, 2))
        self._report(self.num_timesteps, self._mean)
        return True

    @contextmanager
    def paused(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._last_time += time.perf_counter() - started


class _Validation(EvaluationCallback):
    """Keeps each result as plain values, and its time out of the training time."""

    tracker: _Tracker
    summaries: list[dict[str, Any]]

    def evaluate_now(self) -> Evaluation:
        with self.tracker.paused():
            result = super().evaluate_now()
        when = {"steps": self.model.num_timesteps, "seconds": self.tracker.seconds}
        self.summaries.append(when | result.to_dict())
        return result


class _BetweenSteps(BaseCallback):
    def __init__(self, action: Callable[[], None]) -> None:
        super().__init__()
        self._action = action

    def _on_rollout_start(self) -> None:
        self._action()

    def _on_step(self) -> bool:
        return True


class Run:
    """A run in a folder, new or picked up from its last checkpoint."""

    def __init__(self, folder: RunFolder, report: ProgressReport, device: str = "auto") -> None:
        self.folder, self.settings = folder, folder.read_settings()
        settings = self.settings
        self._tracker = _Tracker(report, window=max(100, settings.n_envs))
        self._validation = _Validation(None, settings.validate_every or 1, settings.validation_games, folder.best_model)
        self._validation.tracker, self._validation.summaries = self._tracker, []
        if folder.checkpoint.exists():
            self._load_checkpoint(device)
        else:
            self.model = build_model(settings, device)
        self._checkpointed_at = self.model.num_timesteps
        self._stop_requested = False

    def _save_checkpoint(self) -> None:
        tracker = self._tracker
        extra = {
            "settings": dataclasses.asdict(self.settings),
            "tracker": (list(tracker.scores), tracker.record, tracker.seconds),
            "validation": (self._validation.best_mean, self._validation.summaries),
        }
        self.model.save_checkpoint(self.folder.checkpoint, extra)
        self._checkpointed_at = self.model.num_timesteps

    def _load_checkpoint(self, device: str) -> None:
        self.model = RainbowDQN.load_checkpoint(self.folder.checkpoint, make_training_env(self.settings), device)
        extra = self.model.checkpoint_extra
        if RunSettings().updated(extra["settings"]) != self.settings:
            raise ValueError(f"{self.folder.settings_file} has changed since the checkpoint: undo the change to resume.")
        self.model.env_recipe = {"id": self.settings.env, "kwargs": self.settings.env_kwargs}
        scores, self._tracker.record, self._tracker.seconds = extra["tracker"]
        self._tracker.scores.extend(scores)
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
        resolved = {name: getattr(model, name) for name in NAMES} | {"policy_kwargs": model.policy.architecture()}
        write_text(folder.path / "hyperparameters.json", json.dumps(resolved, indent=2, default=repr) + "\n")
        rows = [row for row in folder.read_log() if row[STEPS_COLUMN] <= model.num_timesteps]
        callbacks: list[BaseCallback] = [self._tracker, _BetweenSteps(self._checkpoint_if_due)]
        if settings.validate_every:
            callbacks.append(self._validation)
        if settings.resets:
            callbacks.append(PeriodicResetCallback(**settings.resets))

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
        training = {"steps": self.model.num_timesteps, "seconds": self._tracker.seconds}
        summary = result.to_dict() | {"training": training, "validation": self._validation.summaries}
        write_text(self.folder.evaluation, json.dumps(summary) + "\n")
        self.folder.checkpoint.unlink(missing_ok=True)
        return result
