"""Where a saved file goes, how it gets there whole, and the version that it carries."""

import os
import pickle
import shutil
import time
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, Literal

FORMAT_VERSION = 5
VERSION_ENTRY = "sb3_rainbow_format_version"  # In a model's archive.
# Marks a pickle in which cloudpickle has stored a lambda or a local class. Running that crashes another Python version.
BYTECODE = b"CodeType"

File = str | os.PathLike[str] | IO[bytes]
Kind = Literal["model", "policy", "buffer"]
_SUFFIXES = {"model": ".zip", "policy": ".pth", "buffer": ".pkl"}
_REPLACE_ATTEMPTS = 50 if os.name == "nt" else 1  # Windows refuses while anyone reads the old file.


def check_format_version(version: Any, what: str) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{what} has format version {version!r}, but this release reads versions up to {FORMAT_VERSION}: "
            "upgrade snake-rainbow."
        )


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place and the permissions of ``path`` only once it is whole and on disk."""
    target = path.resolve()
    partial = target.with_name(f".{target.name[:200]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        if target.exists() and not target.is_file():
            raise OSError("it is a folder or a device, not a file")
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("w+b") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        for _ in range(_REPLACE_ATTEMPTS - 1):
            with suppress(PermissionError):
                partial.replace(target)
                return
            time.sleep(0.1)
        partial.replace(target)
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror or error}."
        raise (OSError(error.errno, message) if error.errno else OSError(message)) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def _kind_of(path: Path) -> Kind | None:
    with suppress(OSError, zipfile.BadZipFile), path.open("rb") as file:
        if file.read(1) == pickle.PROTO:
            return "buffer"
        return "model" if "data" in zipfile.ZipFile(file).namelist() else "policy"
    return None


def path_for(name: str | os.PathLike[str], kind: Kind) -> Path:
    """The file that a name stands for: the name with the kind's suffix added, unless it ends in .zip or .pkl.

    A file of this kind under the bare name, as earlier releases wrote some, is still the one. A file of another kind
    never is.
    """
    exact = Path(name)
    suffixed = Path(f"{exact}{_SUFFIXES[kind]}")
    kind_found = _kind_of(exact)
    if kind_found is not None:
        return exact if kind_found == kind else suffixed
    suffix = exact.suffix.lower()
    if suffix == _SUFFIXES[kind]:
        return exact
    is_complete = suffix in (".zip", ".pkl") or kind == "policy"  # SB3 adds no suffix to a policy's name.
    return exact if is_complete and not suffixed.exists() else suffixed


def writing(file: File, kind: Kind) -> AbstractContextManager[IO[bytes]]:
    return atomic_write(path_for(file, kind)) if isinstance(file, str | os.PathLike) else nullcontext(file)


def reading(file: File, kind: Kind) -> AbstractContextManager[IO[bytes]]:
    if not isinstance(file, str | os.PathLike):
        return nullcontext(file)
    for path in (path_for(file, kind), Path(file)):
        if path.is_file():
            return path.open("rb")
    raise FileNotFoundError(f"There is no file {file} or {file}{_SUFFIXES[kind]}.")


@contextmanager
def naming_damage(file: Any, what: str) -> Iterator[None]:
    """A damaged file makes its reader fail in any way at all. This turns each into an error that names the file."""
    try:
        yield
    except MemoryError, FileNotFoundError, PermissionError:
        raise
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{file} is damaged, or needs code that cannot be imported here ({error}).") from error
    except Exception as error:
        raise ValueError(f"{file} is truncated, damaged or not {what} ({error!r}).") from error
