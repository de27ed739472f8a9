"""Sharing a study's runs among workers, behind one progress display."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch as th
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from sb3_rainbow.common import checks
from sb3_rainbow.experiments.command_line.players import Player
from sb3_rainbow.experiments.runs.folder import STEPS_COLUMN, write_json
from sb3_rainbow.experiments.runs.log import score_text
from sb3_rainbow.experiments.studies.folders import claim
from sb3_rainbow.experiments.studies.plan import PlannedRun, Study
from sb3_rainbow.experiments.studies.report import write_report
from sb3_rainbow.experiments.studies.summaries import large_evaluation_file
from sb3_rainbow.experiments.studies.worker import RunFailed, RunStopped, Workers

_MAX_RAY_RUNS_AT_ONCE = 256


@dataclass(frozen=True)
class Resources:
    """What a study may use.

    :param workers: runs at once; None for one on each core
    :param cpus_per_run: threads in each run; None to share the cores out
    :param gpus_per_run: reserved on Ray for each run
    """

    workers: int | None = None
    cpus_per_run: int | None = None
    gpus_per_run: float = 0
    device: str = "auto"
    ray_address: str | None = None

    def __post_init__(self) -> None:
        for name in ("workers", "cpus_per_run"):
            if getattr(self, name) is not None:
                checks.whole_number(name, getattr(self, name), 1)
        if checks.number("gpus_per_run", self.gpus_per_run, 0) and self.ray_address is None:
            raise ValueError("--gpus-per-run needs --ray: on one machine, use --device cuda.")
        if self.ray_address is not None and not self.gpus_per_run and self.device not in ("auto", "cpu"):
            raise ValueError(f"--device {self.device} on Ray needs a share of a GPU: add --gpus-per-run.")

    def share_out(self, runs: int) -> tuple[int, int]:
        """Runs at once, and threads in each. Small networks gain more from another run than from a thread."""
        if self.ray_address is not None:
            return self.workers or min(runs, _MAX_RAY_RUNS_AT_ONCE), self.cpus_per_run or 1
        process = psutil.Process()
        cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
        workers = min(runs, self.workers or max(1, cores // (self.cpus_per_run or 1)))
        return workers, self.cpus_per_run or max(1, cores // workers)


def run_study(study: Study, out: Path, resources: Resources) -> dict[str, str]:
    """Train what is not finished, write the report, and return each failed run's cause."""
    workers, threads = resources.share_out(len(study.variants) * len(study.seeds))
    trainer: Any = Workers(threads, resources.device)
    may_use_gpu = th.cuda.is_available()
    if resources.ray_address is not None:
        from sb3_rainbow.experiments.studies.on_ray import RayCluster

        trainer = RayCluster(resources.ray_address, threads, resources.gpus_per_run, resources.device)
        may_use_gpu = may_use_gpu and resources.gpus_per_run > 0
    device = resources.device if may_use_gpu else "cpu"
    with closing(trainer):
        runs = claim(study, out, threads, device)
        pending = [run for run in runs if not run.folder.evaluation.exists()]
        print(f"{len(runs) - len(pending)} of {len(runs)} runs in {out} are finished.", flush=True)
        failures = _train_all(pending, trainer, workers)
    if study.large_evaluation:
        for run in runs[: len(study.variants)]:
            _evaluate_at_length(run, study.large_evaluation, device)
    print(f"The report is {write_report(study, runs, failures, out)}")
    if failures:
        print(f"{len(failures)} of {len(runs)} runs failed. The same command tries them again.")
    return failures


def _evaluate_at_length(run: PlannedRun, games: int, device: str) -> None:
    path = large_evaluation_file(run.folder, games)
    if run.folder.evaluation.exists() and not path.exists():
        print(f"Playing {games:,} games in each mode: {run}", flush=True)
        player = Player.open(str(run.folder.path), device=device)
        result = player.evaluate(games, max_steps=run.settings.eval_max_steps)
        write_json(path, result.to_dict(), indent=None)


def _train_all(runs: list[PlannedRun], trainer: Any, workers: int) -> dict[str, str]:
    console = Console(markup=False, highlight=False, soft_wrap=True)
    stopping = threading.Event()
    failures: dict[str, str] = {}
    steps_done: dict[str, float] = {}
    finished: list[PlannedRun] = []

    def attend(run: PlannedRun) -> None:
        if stopping.is_set():
            return
        try:
            with closing(trainer.train(run.folder)) as training:
                for _ in training:
                    if stopping.is_set():
                        return
                    if console.is_terminal:  # Otherwise there is no bar to move.
                        with suppress(OSError, ValueError, IndexError):  # Windows locks a file that is being replaced.
                            steps_done[str(run)] = run.folder.read_log()[-1][STEPS_COLUMN]
            result = run.folder.read_evaluation()
            off, on = (score_text(result[mode]["mean"]) for mode in ("noise_off", "noise_on"))
            outcome = f"mean {off} with noise off, {on} on"
        except RunStopped:
            stopping.set()
            return
        except (RunFailed, OSError) as error:
            failures[str(run)] = str(error)
            outcome = f"FAILED: {error}"
        steps_done[str(run)] = run.settings.steps
        finished.append(run)
        console.print(f"[{len(finished)}/{len(runs)}] {run}: {outcome}")

    columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=sum(run.settings.steps for run in runs))
        pool = ThreadPoolExecutor(workers)
        try:
            futures = [pool.submit(attend, run) for run in runs]
            while wait(futures, timeout=0.5).not_done:
                done = sum(steps_done.copy().values())
                bar.update(task, completed=done, description=f"{len(finished)} of {len(runs)} runs")
            if stopping.is_set():
                raise KeyboardInterrupt
        except KeyboardInterrupt:
            stopping.set()
            with suppress(OSError):  # The terminal may be gone.
                console.print("Stopping. The same command carries on from the last checkpoints.")
            raise
        finally:
            stopping.set()
            pool.shutdown(cancel_futures=True)
    for future in futures:
        future.result()
    return failures
