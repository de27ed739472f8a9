"""One run of a study in a process of its own, so that its failure costs no other run."""

import _thread
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from sb3_rainbow.experiments.run_folder import RunFolder
from sb3_rainbow.experiments.training import Interrupted, Run

OUTPUT_FILE = "output.txt"
_POLL_SECONDS = 0.5
_LOCK_SECONDS = 120  # A killed study's workers may still be writing their last checkpoints.


class RunFailed(Exception):
    pass


def train_in_subprocess(path: Path, threads: int, device: str) -> Iterator[None]:
    """Yields every so often until the run ends. Closing the generator stops the run at a checkpoint."""
    limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), str(threads))
    command = [sys.executable, "-m", __name__, str(path.resolve()), device]
    with (
        (path / OUTPUT_FILE).open("wb") as output,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=os.environ | limits, process_group=0
        ) as process,
    ):
        while process.poll() is None:
            yield
            time.sleep(_POLL_SECONDS)
    if process.returncode < 0:
        raise RunFailed(f"killed by signal {-process.returncode}")
    if process.returncode:
        lines = (path / OUTPUT_FILE).read_text(errors="replace").strip().splitlines()
        raise RunFailed(lines[-1] if lines else f"exit status {process.returncode}")


def _stop_when_the_parent_lets_go() -> None:
    os.read(sys.stdin.fileno(), 1)  # Returns when the pipe closes, however the parent ends.
    _thread.interrupt_main()


def main(path: str, device: str) -> None:
    threading.Thread(target=_stop_when_the_parent_lets_go, daemon=True).start()
    folder = RunFolder(Path(path))
    with folder.lock(_LOCK_SECONDS):
        if not folder.evaluation.exists():
            run = Run(folder, lambda steps, score: None, device)
            print(f"Starting from step {run.model.num_timesteps}", flush=True)
            run.train()
            run.finish()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Ignored, if the study runs in the background.
    try:
        main(*sys.argv[1:])
    except (Interrupted, KeyboardInterrupt):
        sys.exit("stopped")
