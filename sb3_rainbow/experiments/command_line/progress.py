"""The progress bar of a training run."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from sb3_rainbow.experiments.runs.log import ProgressReport, score_text

_SECONDS_BETWEEN_UPDATES = 0.25
_SECONDS_BETWEEN_LINES = 15.0


@contextmanager
def training_progress(total: int) -> Iterator[ProgressReport]:
    """A live bar on a terminal, and a line now and then anywhere else."""
    console = Console(markup=False, highlight=False)
    time_left = TimeRemainingColumn(compact=True)
    columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"), time_left, TextColumn("left")
    updated_at = -math.inf
    printed_at = math.inf
    with Progress(*columns, console=console, disable=not console.is_terminal, get_time=time.perf_counter) as bar:
        task_id = bar.add_task("compiling", total=total)
        (task,) = bar.tasks

        def report(steps: int, score: float) -> None:
            nonlocal updated_at, printed_at
            now = time.perf_counter()
            if now - updated_at < _SECONDS_BETWEEN_UPDATES and steps < total:
                return
            updated_at = now
            printed_at = min(now, printed_at)  # The wait for the first line starts with the first step.
            bar.update(task_id, completed=steps)
            # Rich's speed is of the last half minute. The whole run's would count the far faster warm-up.
            speed = "-" if task.speed is None else f"{task.speed:,.0f}"
            shown_score = f"{score:.1f}" if abs(score) >= 1 else score_text(score)
            status = f"{steps:,} steps  {speed} steps/s  score {shown_score}"
            bar.update(task_id, description=status)
            line_is_due = now - printed_at >= _SECONDS_BETWEEN_LINES or steps >= total
            if line_is_due and not console.is_terminal:
                printed_at = now
                with suppress(OSError):  # A closed pipe is no reason to end a run.
                    print(f"{min(1, steps / total):4.0%}  {status}  {time_left.render(task)} left", flush=True)

        yield report
