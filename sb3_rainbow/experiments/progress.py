"""The progress bar of a training run."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from sb3_rainbow.experiments.run_log import ProgressReport

_SECONDS_BETWEEN_UPDATES = 0.25
_SECONDS_BETWEEN_LINES = 15.0


@contextmanager
def training_progress(total: int) -> Iterator[ProgressReport]:
    """A live bar on a terminal, and a line now and then anywhere else."""
    console = Console(markup=False, highlight=False)
    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.description}"),
        TimeRemainingColumn(),
        TextColumn("left"),
    )
    gap = _SECONDS_BETWEEN_UPDATES if console.is_terminal else _SECONDS_BETWEEN_LINES
    first: tuple[float, int] | None = None
    shown_at = 0.0
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("compiling", total=total)

        def report(steps: int, score: float) -> None:
            nonlocal first, shown_at
            now = time.perf_counter()
            if first is None:
                first, shown_at = (now, steps), now
            elif now - shown_at >= gap or steps >= total:
                speed, shown_at = (steps - first[1]) / (now - first[0]), now
                status = f"{steps:,} steps  {speed:,.0f} steps/s  score {'-' if math.isnan(score) else f'{score:.1f}'}"
                bar.update(task, completed=steps, description=status)
                if not console.is_terminal:
                    left = max(0, total - steps) / speed
                    line = f"{min(1, steps / total):4.0%}  {status}  {left // 60:.0f}:{int(left % 60):02} left"
                    with suppress(OSError):  # A closed pipe is no reason to end a run.
                        print(line, flush=True)

        yield report
