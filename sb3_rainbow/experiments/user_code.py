"""The classes and functions that settings name as ``module:Name``."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from sb3_rainbow.heads import HEADS
from sb3_rainbow.policies.exploration import EXPLORATIONS
from sb3_rainbow.policies.risk import RISKS
from sb3_rainbow.targets import TARGETS

PARTS: dict[str, Any] = {"head": HEADS, "target": TARGETS, "exploration": EXPLORATIONS, "risk": RISKS}
_NAME_OR_CLASS = (*PARTS, "policy", "learning_rate")
_ALWAYS_CODE = ("_class", "_fn", "func")


def look_in_current_folder() -> None:
    """Last, so that a stray file there cannot stand in for a library."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def imported(setting: str, name: Any) -> Any:
    """Also takes ``module.Name``, as RL Zoo writes it."""
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ValueError(
            f"{setting}={name!r} cannot be imported ({error}): "
            "write it as module:Name, for a module that is installed or in the current folder."
        ) from error
    if not callable(found):
        raise ValueError(f"{setting}={name!r} is not a class or a function: write it as module:Name.")
    return found


def name_and_arguments(setting: str, entry: Any) -> tuple[str, dict[str, Any]]:
    """From a name, or from a table that maps one name to its arguments."""
    has_arguments = isinstance(entry, dict) and len(entry) == 1
    name, arguments = next(iter(entry.items())) if has_arguments else (entry, {})
    if not (isinstance(name, str) and isinstance(arguments, dict)):
        raise ValueError(f"{setting} has {entry!r}: write 'module:Name', or {{'module:Name': {{KEY: VALUE}}}}.")
    return name, with_code(arguments, "arguments")


def with_code(value: Any, key: str = "") -> Any:
    """``value`` with names replaced by what they name, under the keys that take code. Other text stays text."""
    if isinstance(value, dict) and key in PARTS:
        name, arguments = name_and_arguments(key, value)
        part_class = PARTS[key].get(name) or imported(key, name)
        return part_class(**arguments)
    if isinstance(value, dict):
        entries = {}
        for name, entry in value.items():
            is_namesake = bool(key) and name in _NAME_OR_CLASS  # Only at the top is "target" RainbowDQN's argument.
            entries[name] = with_code(entry, "arguments" if is_namesake else name)
        return entries
    if isinstance(value, str):
        is_always_code = str(key).endswith(_ALWAYS_CODE)
        names_a_module = key in _NAME_OR_CLASS and ":" in value
        if is_always_code or names_a_module:
            return imported(key, value)
    return value


def modules_from_current_folder() -> dict[str, bytes]:
    """The source of each module imported from there, by its relative path."""
    here = Path.cwd()
    sources = {}
    for name, module in list(sys.modules.items()):
        stem = name.replace(".", "/")
        for relative in (f"{stem}.py", f"{stem}/__init__.py"):
            if getattr(module, "__dict__", {}).get("__file__") == str(here / relative):
                sources[relative] = (here / relative).read_bytes()
    return sources
