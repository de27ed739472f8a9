"""A model as an archive, and back."""

from collections.abc import Iterable
from typing import Any

from sb3_rainbow.common import files, generators
from sb3_rainbow.hyperparameters import NAMES, Hyperparameters
from sb3_rainbow.saving import archives, migration, old_tasks

# A model makes these for itself. Its other attributes are saved, with any that a subclass or a callback has added.
_REBUILT = {
    *("hyperparameters", "executor", "learner", "actor", "rounds", "diagnostics", "checkpoint_extra", "is_learning"),
    *("_is_built", "is_seeded", "_is_mid_step", "_logs_by_steps", "recorder", "_stated_task"),
    *migration.SB3_RUN_STATE,
}


def archive_of(model: Any, exclude: Iterable[str] = (), include: Iterable[str] = ()) -> archives.Archive:
    """``exclude`` and ``include`` name attributes, as in SB3's ``save``."""
    saved_as_tensors = {name.partition(".")[0] for name in model._get_torch_save_params()[0]}
    left_out = _REBUILT.union(model._excluded_save_params(), saved_as_tensors, exclude).difference(include)
    attributes = vars(model) | {"defaulted": sorted(model.defaulted), "search": model.search}
    if "task" not in left_out:
        attributes["task"] = model.task.saved()
    data = {name: value for name, value in attributes.items() if name not in left_out}
    return archives.Archive(data, model.get_parameters())


def load(
    kind: Any,
    path: files.File,
    device: Any,
    custom_objects: dict[str, Any],
    changes: dict[str, Any],
    print_system_info: bool,
) -> Any:
    if "lr_schedule" in custom_objects:
        custom_objects = {"learning_rate": custom_objects["lr_schedule"]} | custom_objects
    archive = archives.read(path, custom_objects)
    if print_system_info:
        print(f"== SAVED MODEL SYSTEM INFO ==\n{archive.system_info}")
    known_names = {*archive.data, *NAMES, "exploration_rate"}
    known = {name: value for name, value in custom_objects.items() if name in known_names}
    return from_archive(kind, archive, device, known | changes)


def from_archive(kind: Any, archive: archives.Archive, device: Any, changes: dict[str, Any]) -> Any:
    """A model with no env.

    :param changes: hyperparameters, or other saved attributes, to replace
    """
    data = migration.current_data(archive.data, archive.version)
    for name in changes.keys() & data.keys() - set(NAMES):
        data[name] = changes.pop(name)
    model = kind(data["policy_class"], None, device=device, _init_setup_model=False)
    model.adopt_hyperparameters(Hyperparameters(**{name: data.pop(name) for name in NAMES if name in data}))
    model.task = old_tasks.task_from_saved(data.pop("task")) if "task" in data else None
    model.defaulted = set(data.pop("defaulted"))
    search = data.pop("search")
    vars(model).update(data)
    with generators.restored():
        model._setup_model()
    model.set_parameters(archive.parameters)
    model.has_learned = data["has_learned"]
    model.actor.search = search
    if "exploration_rate" in changes:
        model.exploration_rate = changes.pop("exploration_rate")
    if changes:
        model.configure(**changes)
    return model
