"""Timers that live in a peer's own interpreter."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.timing import Timer

ROOT = Path(__file__).parents[1]


@contextmanager
def peer(environment: str, function: str, *arguments: str) -> Iterator[Timer | None]:
    """The timer that ``function`` of benchmarks/peers.py makes, or None unless ``make peers`` has built its home."""
    python = ROOT / "benchmarks" / ".peers" / environment / "bin" / "python"
    if not python.exists():
        yield None
        return
    with timer_process([str(python), "-m", "benchmarks.peers", function, *arguments]) as stretch:
        yield stretch


@contextmanager
def timer_process(command: list[str], **options: Any) -> Iterator[Timer]:
    """The timer of a program that calls :func:`benchmarks.timing.serve`. The options are ``Popen``'s."""
    pipes = {"cwd": ROOT, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes | options) as process:

        def stretch(seconds: float) -> float:
            print(seconds, file=process.stdin, flush=True)
            for line in process.stdout:
                if line.startswith("rate "):  # Some peers print greetings.
                    return float(line.split()[1])
            raise RuntimeError(f"{' '.join(command)} failed: its error is above.")

        stretch(0)  # Returns once the program is set up, so that its start-up competes with no timing.
        yield stretch
