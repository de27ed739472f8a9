"""A replay buffer in a file of its own."""

from dataclasses import replace
from typing import Any

import cloudpickle
from stable_baselines3.common.buffers import BaseBuffer

from sb3_rainbow.buffers import replay
from sb3_rainbow.common import files
from sb3_rainbow.saving import old_names


def write(file: files.File, buffer: Any) -> None:
    with files.writing(file, "buffer") as stream:
        cloudpickle.dump(buffer, stream, protocol=5)


def load_into(model: Any, file: files.File) -> None:
    """Give the model a new buffer with the file's transitions."""
    saved = _read(file, model)
    settings = model.hyperparameters
    if "buffer_size" in model.defaulted:  # Then it grows to hold them all.
        settings = replace(settings, buffer_size=max(settings.buffer_size, saved.buffer_size * saved.n_envs))
    buffer = replay.refilled(model.make_buffer(settings), saved, with_priorities=model.n_updates > 0)
    replay.end_episodes(buffer)
    model.replay_buffer = buffer
    model.adopt_hyperparameters(settings)
    model.search.note_replay(buffer.rewards[: buffer.size()])


def _read(file: files.File, model: Any) -> Any:
    with files.reading(file, "buffer") as stream, files.naming_damage(file, "a replay buffer"):
        buffer = old_names.load(stream)
    if not isinstance(buffer, BaseBuffer):
        raise ValueError(f"{file} holds a {type(buffer).__name__}, not a replay buffer.")
    for name in ("observation_space", "action_space", "n_envs"):
        if getattr(buffer, name) != getattr(model, name):
            raise ValueError(
                f"The buffer in {file} has {name} {getattr(buffer, name)}, but this model has "
                f"{getattr(model, name)}: load it into a model with the env that filled it."
            )
    if model.use_masking and not getattr(buffer, "has_masks", False):
        raise ValueError(f"The buffer in {file} holds no action masks: fill one with use_masking=True.")
    return buffer
