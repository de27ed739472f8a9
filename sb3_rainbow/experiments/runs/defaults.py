"""The defaults that a run began with, which its folder keeps through later releases."""

import dataclasses
import json
import re
from typing import Any

from sb3_rainbow.common.checks import signature_of
from sb3_rainbow.common.files import FORMAT_VERSION
from sb3_rainbow.common.parts import Part
from sb3_rainbow.experiments.runs.building import build_model
from sb3_rainbow.experiments.runs.settings import RunSettings, merged
from sb3_rainbow.hyperparameters import EPSILON_NAMES, NAMES
from sb3_rainbow.saving.migration import AS_BEFORE_FORMAT_5, parts_by_the_switches
from sb3_rainbow.saving.old_weights import current_arguments, with_stated_view_size
from sb3_rainbow.schedules import DEFAULT_BETA_UPDATES

_ABSENT = object()


def _plain(value: Any) -> Any:
    if isinstance(value, Part):
        return {_plain(type(value)): vars(value)}
    return f"{value.__module__}:{value.__qualname__}" if isinstance(value, type) else repr(value)


def describe(model: Any, settings: RunSettings) -> dict[str, Any]:
    """The hyperparameters that the model really uses, as plain values. One that has no effect on it is None."""
    given = settings.hyperparameters
    if settings.is_rainbow:
        used = _used_by_rainbow(model, given)
    else:
        parameters = signature_of(type(model)).parameters.values()
        public = [each for each in parameters if not each.name.startswith("_")]
        used = {each.name: each.default for each in public if isinstance(each.default, int | float)} | given
    return json.loads(json.dumps(used | {"format_version": FORMAT_VERSION}, default=_plain))


def _used_by_rainbow(model: Any, given: dict[str, Any]) -> dict[str, Any]:
    used = {name: getattr(model, name) for name in NAMES}
    used |= {name: value for name, value in given.items() if value is not None}  # Code stays under its given name.
    used["train_freq"] = model.train_freq.frequency, model.train_freq.unit.value
    used["policy_kwargs"] = merged(model.architecture, given.get("policy_kwargs") or {})
    if model.beta_anneal_steps is None and model.planned_timesteps is None:
        used["beta_anneal_steps"] = DEFAULT_BETA_UPDATES
    return used | dict.fromkeys(model.hyperparameters.ineffective().keys() & used.keys())


def _in_todays_terms(stored: dict[str, Any], today: dict[str, Any], model: Any, steps: int) -> dict[str, Any]:
    version = stored.get("format_version", 1)
    stored = dict(stored)
    match stored.get("train_freq"):
        case [count, str(unit)]:  # Format 1 has the unit's repr.
            stored["train_freq"] = [count, "episode" if "episode" in unit else "step"]
    if "policy_kwargs" in stored:
        stored["policy_kwargs"] = current_arguments(model.policy_class, stored["policy_kwargs"], version)
    if version < 3 and stored.get("noisy") and not stored.get("exploration"):
        stored["exploration"] = "greedy"  # None has since come to begin with a search.
    if version < 4:  # Schedules followed the run's budget, and the latest weights played.
        stored |= {"planned_timesteps": stored.get("planned_timesteps") or steps, "averaged_updates": 1}
        stored.pop("cuda_graph", None)
        if stored.get("beta_anneal_steps") is None:
            stored.pop("beta_anneal_steps", None)
    if version < 5:
        stored |= {name: value for name, value in AS_BEFORE_FORMAT_5.items() if today[name] is not None}
    target = "max_q" if today["double"] is False else "double_q"
    by_the_switches = parts_by_the_switches(today) | {"target": target}
    return stored | {name: part for name, part in by_the_switches.items() if today[name] and not stored.get(name)}


def _without_what_was_ignored(settings: RunSettings, stored: dict[str, Any]) -> tuple[RunSettings, dict[str, Any]]:
    """Before format 4, epsilon's settings did not turn epsilon on beside noisy layers."""
    chose_exploration = settings.hyperparameters.get("exploration") is not None
    if stored.get("format_version", 1) >= 4 or not stored.get("noisy") or chose_exploration:
        return settings, stored
    return settings.without(EPSILON_NAMES), {name: each for name, each in stored.items() if name not in EPSILON_NAMES}


def build_as_stored(settings: RunSettings, stored: dict[str, Any], device: str) -> Any:
    """The model that a folder's settings stood for when it was made."""
    settings, stored = _without_what_was_ignored(settings, stored)
    if stored and stored.get("format_version", 1) < 4 and "policy_kwargs" in settings.hyperparameters:
        settings = settings.updated({"policy_kwargs": with_stated_view_size(settings.hyperparameters["policy_kwargs"])})
    if settings.algorithm is None:
        dropped = stored.keys() - signature_of(settings.algorithm_class).parameters.keys()
        kept = {name: value for name, value in settings.hyperparameters.items() if name not in dropped}
        settings = dataclasses.replace(settings, hyperparameters=kept)
    model = build_model(settings, device)
    today = describe(model, settings)
    if stored and settings.is_rainbow:
        stored = _in_todays_terms(stored, today, model, settings.steps)
    names = (stored.keys() & today.keys()) - {"seed", "format_version"}
    old = {name: stored[name] for name in names if merged(today[name], stored[name]) != today[name]}
    if not old:
        return model
    model.env.close()
    schedule = re.fullmatch(r"HoldThenDecay\(peak=(.+)\)", str(old.get("learning_rate")))
    if schedule:
        settings = dataclasses.replace(settings, peak_learning_rate=float(schedule[1]))
        del old["learning_rate"]
    return build_model(dataclasses.replace(settings, hyperparameters=merged(old, settings.hyperparameters)), device)


def as_of_then(mine: Any, theirs: Any, theirs_then: Any) -> Any:
    """``mine``, with another run's stored values wherever the two would agree today."""
    if mine == theirs:
        return theirs_then
    if not all(isinstance(each, dict) for each in (mine, theirs, theirs_then)):
        return mine
    values = {
        key: as_of_then(each, theirs.get(key, _ABSENT), theirs_then.get(key, _ABSENT)) for key, each in mine.items()
    }
    return {key: each for key, each in values.items() if each is not _ABSENT}
