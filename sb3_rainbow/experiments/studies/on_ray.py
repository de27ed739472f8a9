"""Runs on a Ray cluster. Files travel through Ray, so the nodes need no shared disk."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from sb3_rainbow.common.files import atomic_write
from sb3_rainbow.experiments.runs.folder import RunFolder
from sb3_rainbow.experiments.studies.worker import RunFailed, RunStopped, Workers
from sb3_rainbow.experiments.user_code import modules_from_current_folder

try:
    import ray
except ImportError as error:
    raise ValueError('--ray needs Ray: pip install "snake-rainbow[ray]".') from error

_ATTEMPTS = 4
_POLL_SECONDS = 0.5
Files = dict[str, bytes]


def _changed_files(folder: RunFolder, sent: dict[Path, tuple[int, int]]) -> Files:
    """In an order that is safe to write in: the log before the checkpoint, and the evaluation last."""
    # Read in the opposite order, so that no file is older than one that depends on it.
    last = [folder.evaluation, folder.checkpoint, folder.model]
    files = {}

    def read(path: Path) -> None:
        try:
            status = path.stat()
            if sent.get(path) != (status.st_mtime_ns, status.st_size):
                files[path.relative_to(folder.path).as_posix()] = path.read_bytes()
                sent[path] = status.st_mtime_ns, status.st_size
        except FileNotFoundError, PermissionError:  # Removed, or on Windows being replaced.
            pass

    for path in last:
        read(path)
    for path in folder.path.rglob("[!.]*"):
        if path.is_file() and path not in last:
            read(path)
    return dict(reversed(files.items()))


def _write(folder: Path, files: Files) -> None:
    for name, content in files.items():
        with atomic_write(folder / name) as file:
            file.write(content)


def _train_on_node(files: Files, modules: Files, threads: int, gpus: float, device: str) -> Iterator[Files | str]:
    """Yields files as they change, and at the end a text if the run failed."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch, "run"))
        code = Path(scratch, "code")
        failure = None
        sent: dict[Path, tuple[int, int]] = {}
        _write(folder.path, files)
        _write(code, modules)
        _changed_files(folder, sent)  # Marks them as sent.
        # Ray leaves a node's GPUs in sight of a task that reserved none.
        hidden = {} if gpus else dict.fromkeys(("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"), "-1")
        try:
            with closing(Workers(threads, device, hidden, code)) as workers, closing(workers.train(folder)) as training:
                for _ in training:
                    changed = _changed_files(folder, sent)
                    if changed:
                        yield changed
        except (RunFailed, RunStopped) as error:
            failure = error
        yield _changed_files(folder, sent)
        if isinstance(failure, RunStopped):  # As on a node that is shutting down: another takes the run over.
            raise failure
        if failure:
            yield str(failure)


class RayCluster:
    """Trains runs as :class:`~sb3_rainbow.experiments.studies.worker.Workers` does, on a cluster's nodes.

    :param cpus: reserved for each run
    :param gpus: likewise; it may be a fraction
    """

    def __init__(self, address: str, cpus: int, gpus: float, device: str) -> None:
        if address.startswith("ray://"):
            raise ValueError(f"{address} is a Ray Client address: run on a node of the cluster, with HOST:PORT.")
        ray.init(address, log_to_driver=False)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
            print(f"No node has {cpus} CPUs and {gpus:g} GPUs yet: the runs wait until one joins.", flush=True)
        # Retries are ours, since Ray's would start from the first step again.
        self._task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=0)(_train_on_node)
        self._arguments = modules_from_current_folder(), cpus, gpus, device

    def train(self, folder: RunFolder) -> Iterator[None]:
        """Yields every so often until the run ends. A lost worker's run goes on from its last checkpoint."""
        with folder.lock(timeout=0):
            for _ in range(_ATTEMPTS):
                try:
                    yield from self._attempt(folder)
                except ray.exceptions.RayError as error:
                    cause = str(error).strip().splitlines()[-1]
                    if not folder.evaluation.exists():
                        continue
                folder.remove_checkpoint()
                return
        raise RunFailed(f"lost its worker {_ATTEMPTS} times: {cause}")

    def _attempt(self, folder: RunFolder) -> Iterator[None]:
        stream = self._task.remote(_changed_files(folder, {}), *self._arguments)
        try:
            while True:
                yield
                if not ray.wait([stream], timeout=_POLL_SECONDS)[0]:
                    continue
                reference = next(stream, None)
                if reference is None:
                    return
                message = ray.get(reference)
                if isinstance(message, str):
                    raise RunFailed(message)
                _write(folder.path, message)
        except GeneratorExit:
            ray.cancel(stream)
            raise

    def close(self) -> None:
        ray.shutdown()
