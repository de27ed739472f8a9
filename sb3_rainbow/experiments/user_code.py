"""The classes and functions that settings name as ``module:Name``."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from sb3_rainbow.heads import HEADS
from sb3_rainbow.policies.exploration import EXPLORATIONS
from sb3_rainbow.policies.risk import RISKS
from sb3_rainbow.targets import TARGETS

_PARTS: dict[str, Any] = {"head": HEADS, "target": TARGETS, "exploration": EXPLORATIONS, "risk": RISKS}
_NAME_OR_CLASS = (*_PARTS, "policy", "learning_rate")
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
    name, arguments = next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else (entry, {})
    if not (isinstance(name, str) and isinstance(arguments, dict)):
        raise ValueError(f"{setting} has {entry!r}: write 'module:Name', or {{'module:Name': {{KEY: VALUE}}}}.")
    return name, with_code(arguments, "arguments")


def with_code(value: Any, key: str = "") -> Any:
    """``value`` with names replaced by what they name, under the keys that take code. Other text stays text."""
    if isinstance(value, dict) and key in _PARTS:
        name, arguments = name_and_arguments(key, value)
        return (_PARTS[key].get(name) or imported(key, name))(**arguments)
    if isinstance(value, dict):  # Only at the top does a name such as "target" mean RainbowDQN's argument.
        return {name: with_code(part, "_" if key and name in _NAME_OR_CLASS else name) for name, part in value.items()}
    if isinstance(value, str) and (str(key).endswith(_ALWAYS_CODE) or (key in _NAME_OR_CLASS and ":" in value)):
        return imported(key, value)
    return value


def modules_from_current_folder() -> dict[str, bytes]:
    """The source of each module imported from there, by its relative path."""
    here, sources = Path.cwd(), {}
    for name, module in list(sys.modules.items()):
        stem = name.replace(".", "/")
        for relative in (f"{stem}.py", f"{stem}/__init__.py"):
            if getattr(module, "__dict__", {}).get("__file__") == str(here / relative):
                sources[relative] = (here / relative).read_bytes()
    return sources
