"""A model's file: SB3's zip of ``data`` and tensors, with a format version and, in a checkpoint, the run's state."""

import base64
import json
import sys
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import stable_baselines3
import torch as th
from stable_baselines3.common.save_util import data_to_json
from stable_baselines3.common.utils import get_system_info

from sb3_rainbow.common import files
from sb3_rainbow.saving import old_names

_RUN_STATE_ENTRY = "run_state.pkl"
_READ_BYTES = 2**20
_THIS_PYTHON = f"Python: {sys.version_info.major}.{sys.version_info.minor}."


class Archive(NamedTuple):
    data: dict[str, Any]
    parameters: dict[str, Any]  # State dicts, by the attribute that each belongs to.
    run_state: dict[str, Any] | None = None
    arrays: Mapping[str, Any] = {}  # A checkpoint's large arrays of bytes. When read, each is a StoredArray.
    version: int = files.FORMAT_VERSION
    system_info: str = ""


class StoredArray:
    """An array in an open archive. Reading it straight into its place spares a second copy in memory."""

    def __init__(self, file: files.File, entries: zipfile.ZipFile, name: str) -> None:
        self._file = file
        self._entries = entries
        self._name = name
        with entries.open(name) as entry:
            self.shape = self._read_header(entry)

    def __len__(self) -> int:
        return self.shape[0]

    def read_into(self, out: np.ndarray) -> None:
        place = out.reshape(-1).data
        with files.naming_damage(self._file, "a model file"), self._entries.open(self._name) as entry:
            if self._read_header(entry) != out.shape:
                raise ValueError(f"its {self._name} has the shape {self.shape}, and not {out.shape}")
            for start in range(0, len(place), _READ_BYTES):
                place[start : start + _READ_BYTES] = entry.read(_READ_BYTES)

    @staticmethod
    def _read_header(entry: Any) -> tuple[int, ...]:
        np.lib.format.read_magic(entry)
        return np.lib.format.read_array_header_1_0(entry)[0]


def _is_pickled(entry: Any) -> bool:
    return isinstance(entry, dict) and ":serialized:" in entry


def _encoded(name: str, value: Any) -> Any:
    """As SB3 does it, except that what JSON would change, such as a tuple, is pickled too."""
    try:
        entry = json.loads(data_to_json({name: value}))[name]
        if _is_pickled(entry) or repr(entry) == repr(value):
            return entry
        return {":type:": str(type(value)), ":serialized:": base64.b64encode(cloudpickle.dumps(value)).decode()}
    except Exception as error:
        raise TypeError(
            f"The model's {name} cannot be saved ({error}): leave it out with exclude=[{name!r}]."
        ) from error


def write(file: files.File, archive: Archive) -> None:
    data = json.dumps({name: _encoded(name, value) for name, value in archive.data.items()}, indent=4)
    with files.writing(file, "model") as stream, zipfile.ZipFile(stream, "w") as entries:
        entries.writestr("data", data)
        entries.writestr(files.VERSION_ENTRY, str(archive.version))
        entries.writestr("_stable_baselines3_version", stable_baselines3.__version__)
        entries.writestr("system_info.txt", get_system_info(print_info=False)[1])
        for name, state in archive.parameters.items():
            with entries.open(f"{name}.pth", "w", force_zip64=True) as entry:
                th.save(state, entry, pickle_module=cloudpickle)
        if archive.run_state is not None:
            with entries.open(_RUN_STATE_ENTRY, "w", force_zip64=True) as entry:
                cloudpickle.dump(archive.run_state, entry, protocol=5)
        for name, array in archive.arrays.items():
            with entries.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array)


def _decoded(file: files.File, name: str, entry: Any, stand_ins: Mapping[str, Any], is_foreign: bool) -> Any:
    if not _is_pickled(entry):
        return entry
    if name in stand_ins:
        return stand_ins[name]
    try:
        pickled = base64.b64decode(entry[":serialized:"])
        if not (is_foreign and files.BYTECODE in pickled):
            return old_names.loads(pickled)
        if name == "task":  # Its code is a pickle within the pickle.
            task = old_names.loads(pickled) | {"problem": "its code is for another version of Python"}
            return {key: each for key, each in task.items() if key != "rest"}
        raise ValueError("its code is for another version of Python")
    except Exception as error:
        raise ValueError(
            f"The {name} in {file} cannot be loaded here ({error!r}): make its code importable, "
            f"or replace it with custom_objects={{{name!r}: ...}}."
        ) from error


def read(file: files.File, stand_ins: Mapping[str, Any] | None = None) -> Archive:
    """The model in a model's or a checkpoint's file.

    :param stand_ins: taken in place of pickled values of these names
    """
    with files.reading(file, "model") as stream:
        return _read_model(file, _open_entries(file, stream), stand_ins or {})


@contextmanager
def opened_checkpoint(file: files.File, stand_ins: Mapping[str, Any]) -> Iterator[Archive]:
    """Its arrays can be read only inside this."""
    with files.reading(file, "model") as stream:
        entries = _open_entries(file, stream)
        names = entries.namelist()
        if _RUN_STATE_ENTRY not in names:
            raise ValueError(f"{file} is a model, not a checkpoint: open it with load().")
        archive = _read_model(file, entries, stand_ins)
        with files.naming_damage(file, "a model file"):
            with entries.open(_RUN_STATE_ENTRY) as entry:
                run_state = old_names.load(entry)
                entry.read()  # The checksum is tested at the entry's end.
            arrays = {name.removesuffix(".npy"): StoredArray(file, entries, name) for name in names if ".npy" in name}
        is_foreign = _THIS_PYTHON not in archive.system_info
        match run_state:
            case {"env": {"games": (_, bytes(games))} as env} if is_foreign and files.BYTECODE in games:
                env["has_foreign_code"] = True
        yield archive._replace(run_state=run_state, arrays=arrays)


def _open_entries(file: files.File, stream: Any) -> zipfile.ZipFile:
    """Nothing is unpickled until the file is known to be ours."""
    with files.naming_damage(file, "a model file"):
        entries = zipfile.ZipFile(stream)
        version = int(entries.read(files.VERSION_ENTRY)) if files.VERSION_ENTRY in entries.namelist() else None
    if version is None:
        raise ValueError(f"{file} is not a RainbowDQN model: it is truncated, or another class saved it.")
    files.check_format_version(version, str(file))
    return entries


def _read_model(file: files.File, entries: zipfile.ZipFile, stand_ins: Mapping[str, Any]) -> Archive:
    with files.naming_damage(file, "a model file"):
        # Each entry is read whole, which tests its checksum.
        names = [name for name in entries.namelist() if name != _RUN_STATE_ENTRY and not name.endswith(".npy")]
        contents = {name: entries.read(name) for name in names}
        data = json.loads(contents["data"])
        tensors = [name for name in names if name.endswith(".pth") and name != "pytorch_variables.pth"]
        parameters = {name.removesuffix(".pth"): old_names.load_tensors(contents[name]) for name in tensors}
    system_info = contents.get("system_info.txt", b"").decode()
    is_foreign = _THIS_PYTHON not in system_info
    data = {name: _decoded(file, name, entry, stand_ins, is_foreign) for name, entry in data.items()}
    return Archive(data, parameters, version=int(contents[files.VERSION_ENTRY]), system_info=system_info)
