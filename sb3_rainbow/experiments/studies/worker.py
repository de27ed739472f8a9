"""A study's runs in processes of their own, so that one's failure costs no other run."""

import _thread
import gc
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sb3_rainbow.experiments.runs.folder import RunFolder
from sb3_rainbow.experiments.runs.training import Run
from sb3_rainbow.experiments.stopping import STOP_SIGNALS, STOPPED_STATUS, on_stop_signals

OUTPUT_FILE = "output.txt"
_POLL_SECONDS = 0.1
_LOCK_SECONDS = 120  # A killed study's workers may still be writing their last checkpoints.
_STOPPED = (STOPPED_STATUS, *(-number for number in STOP_SIGNALS))  # The others: before it had its handlers.


class RunFailed(Exception):
    """The run ended in an error, which the message gives."""


class RunStopped(Exception):
    """The worker was told to stop, and has saved its run."""


class Workers:
    """Processes that each train one run after another, as importing torch takes longer than a short run.

    :param environment: variables to add to this process's
    :param modules: a further folder to import from
    """

    def __init__(
        self, threads: int, device: str, environment: Mapping[str, str] | None = None, modules: Path | None = None
    ) -> None:
        self._command = [sys.executable, "-P", "-m", __name__, device]
        self._environment = {
            **os.environ,
            **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), str(threads)),
            "PYTHONPATH": os.pathsep.join([*sys.path, str(modules)] if modules else sys.path),
            **(environment or {}),
        }
        self._idle: list[subprocess.Popen] = []

    def _take(self, output_file: Path) -> subprocess.Popen:
        with suppress(IndexError):
            return self._idle.pop()
        # Out of the terminal's reach, so that a second Ctrl-C does not break off its saving.
        apart: dict[str, Any] = {"process_group": 0}
        if sys.platform == "win32":
            apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        with output_file.open("wb") as output:
            return subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=self._environment, **apart
            )

    def train(self, folder: RunFolder) -> Generator[None]:
        """Yields every so often until the run ends. Closing the generator stops the run at a checkpoint."""
        process = self._take(folder.path / OUTPUT_FILE)
        assert process.stdin is not None
        try:
            with suppress(OSError):  # It has ended: its status says why.
                os.write(process.stdin.fileno(), json.dumps(str(folder.path.resolve())).encode() + b"\n")
            while process.poll() is None:
                if folder.evaluation.exists():
                    self._idle.append(process)
                    return
                yield
                time.sleep(_POLL_SECONDS)
        except BaseException:
            process.communicate()
            raise
        process.communicate()
        if process.returncode in _STOPPED:
            raise RunStopped("its worker was told to stop")
        if process.returncode < 0:
            raise RunFailed(f"killed by signal {-process.returncode}")
        lines = (folder.path / OUTPUT_FILE).read_text(errors="replace").strip().splitlines()
        raise RunFailed(lines[-1] if lines else f"exit status {process.returncode}")

    def close(self) -> None:
        while self._idle:
            self._idle.pop().communicate()


def _folders_from_the_parent() -> Iterable[str]:
    # Read through a copy: on Windows, loading OpenBLAS waits for any thread that is reading stdin itself.
    pipe = os.fdopen(os.dup(0), "rb", buffering=0)
    folders = queue.SimpleQueue[str]()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def listen() -> None:
        for line in pipe:  # Ends when the pipe closes, however the parent ends.
            folders.put(json.loads(line))
        _thread.interrupt_main(signal.SIGTERM)
        folders.put("")

    threading.Thread(target=listen, daemon=True).start()
    return iter(folders.get, "")


def _train(folder: RunFolder, device: str) -> None:
    with folder.lock(_LOCK_SECONDS):
        with (folder.path / OUTPUT_FILE).open("wb") as output:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
                os.dup2(output.fileno(), stream.fileno())
        if not folder.evaluation.exists():
            run = Run(folder, lambda steps, score: None, device)
            print(f"Starting from step {run.model.num_timesteps}", flush=True)
            run.train()
            run.finish()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt), on_stop_signals():
        for path in _folders_from_the_parent():
            _train(RunFolder(Path(path)), sys.argv[1])
            gc.collect()  # A model and its callbacks refer to each other, which keeps the buffer alive.
    sys.exit(STOPPED_STATUS)
