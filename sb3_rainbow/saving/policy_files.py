"""A policy in a file of its own, as SB3's ``policy.save`` writes it, with a format version."""

from typing import Any

import cloudpickle
import torch as th

from sb3_rainbow.common import files
from sb3_rainbow.saving import old_names
from sb3_rainbow.saving.old_weights import current_arguments


def write(path: files.File, arguments: dict[str, Any], weights: dict[str, Any]) -> None:
    saved = {"state_dict": weights, "data": arguments, "format_version": files.FORMAT_VERSION}
    with files.writing(path, "policy") as file:
        th.save(saved, file, pickle_module=cloudpickle)


def read(path: files.File, policy_class: type) -> tuple[dict[str, Any], dict[str, Any]]:
    """The policy's arguments and its weights."""
    with files.reading(path, "policy") as file, files.naming_damage(path, "a policy"):
        saved = old_names.load_tensors(file.read())
        arguments = saved["data"]
        weights = saved["state_dict"]
    version = saved.get("format_version", 1)
    files.check_format_version(version, str(path))
    return current_arguments(policy_class, arguments, version), weights
