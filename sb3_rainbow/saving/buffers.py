"""Buffers in files and checkpoints."""

from collections.abc import Callable
from typing import Any

import cloudpickle
from stable_baselines3.common.buffers import BaseBuffer

from sb3_rainbow.common import files, old_names


def write(file: files.File, buffer: Any) -> None:
    with files.writing(file, "buffer") as stream:
        cloudpickle.dump(buffer, stream, protocol=5)


def read(file: files.File, wanted: dict[str, Any]) -> Any:
    """:param wanted: the attributes that it must have"""
    with files.reading(file, "buffer") as stream, files.naming_damage(file, "a replay buffer"):
        buffer = old_names.load(stream)
    if not isinstance(buffer, BaseBuffer):
        raise ValueError(f"{file} holds a {type(buffer).__name__}, not a replay buffer.")
    for name, value in wanted.items():
        if getattr(buffer, name) != value:
            raise ValueError(
                f"The buffer in {file} has {name} {getattr(buffer, name)}, but this model has "
                f"{value}: load it into a model with the env that filled it."
            )
    return buffer


def contents_of(buffer: Any) -> Any:
    """Ours as their size and plain contents, and any other whole."""
    return (buffer.capacity, buffer.get_contents()) if hasattr(buffer, "get_contents") else buffer


def restored(contents: Any, make_buffer: Callable[[int], Any]) -> Any:
    if not isinstance(contents, tuple):
        return contents
    buffer = make_buffer(contents[0])
    buffer.set_contents(contents[1])
    return buffer
