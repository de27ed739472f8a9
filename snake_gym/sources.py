"""A fingerprint of all the source that can end up inside a module's compiled kernels."""

import ast
import functools
import hashlib
import importlib.util
import sys
from pathlib import Path


@functools.cache
def fingerprint(module: str) -> str:
    """A hash of a module and of all that it imports, directly or not, from its own package and from this one.

    :raises OSError: if the source is not on disk
    """
    packages = {module.partition(".")[0], __name__.partition(".")[0]}
    digests: dict[str, str] = {}
    waiting = {module}
    while waiting:
        name = waiting.pop()
        digests[name], imports = _read(name)
        for origin, member in imports:
            if origin.partition(".")[0] in packages:
                waiting.add(f"{origin}.{member}" if member and _file_of(f"{origin}.{member}") else origin)
        waiting -= digests.keys()
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()


def _file_of(module: str) -> Path | None:
    package, *inner = module.split(".")
    for folder in getattr(sys.modules.get(package), "__path__", ()):
        for file in (Path(folder, *inner, "__init__.py"), Path(folder, *inner).with_suffix(".py")):
            if file.is_file():
                return file
    return None


@functools.cache  # Read once: a later edit changes the file, but not the code that this process runs.
def _read(module: str) -> tuple[str, list[tuple[str, str]]]:
    """A module's hash, and its top-level imports as (module, the name taken from it)."""
    file = _file_of(module)
    if file is None:
        raise FileNotFoundError(f"{module} has no source file.")
    source = file.read_bytes()
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    imports: list[tuple[str, str]] = []
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            imports += [(alias.name, "") for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
            imports += [(origin, alias.name) for alias in statement.names]
    return hashlib.sha256(source).hexdigest(), imports
