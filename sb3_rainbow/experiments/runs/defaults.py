"""The defaults that a run began with, which its folder keeps through later releases."""

import dataclasses
import inspect
import json
import re
from typing import Any

from sb3_rainbow.common.files import FORMAT_VERSION
from sb3_rainbow.common.parts import Part
from sb3_rainbow.experiments.runs.building import build_model
from sb3_rainbow.experiments.runs.settings import RunSettings, merged
from sb3_rainbow.hyperparameters import NAMES

_ABSENT = object()


def _plain(value: Any) -> Any:
    if isinstance(value, Part):
        return {_plain(type(value)): vars(value)}
    return f"{value.__module__}:{value.__qualname__}" if isinstance(value, type) else repr(value)


def describe(model: Any, settings: RunSettings) -> dict[str, Any]:
    """The hyperparameters with their defaults filled in, as plain values."""
    given = settings.hyperparameters
    if settings.is_rainbow:
        filled = {name: getattr(model, name) for name in NAMES} | given
        filled["train_freq"] = model.train_freq.frequency, model.train_freq.unit.value
        filled["policy_kwargs"] = merged(model.architecture, given.get("policy_kwargs") or {})
    else:
        defaults = {name: each.default for name, each in inspect.signature(type(model)).parameters.items()}
        filled = {
            name: each for name, each in defaults.items() if isinstance(each, int | float) and name[0] != "_"
        } | given
    return json.loads(json.dumps(filled | {"format_version": FORMAT_VERSION}, default=_plain))


def _in_todays_terms(stored: dict[str, Any], today: dict[str, Any], model: Any) -> dict[str, Any]:
    stored = dict(stored)
    match stored.get("train_freq"):
        case [count, str(unit)]:  # Format 1 has the unit's repr.
            stored["train_freq"] = [count, "episode" if "episode" in unit else "step"]
    if "policy_kwargs" in stored:
        stored["policy_kwargs"] = model.policy.current_arguments(
            stored["policy_kwargs"], stored.get("format_version", 1)
        )
    if stored.get("format_version", 1) < 3 and stored.get("noisy") and not stored.get("exploration"):
        stored["exploration"] = "greedy"  # None has since come to begin with a search.
    # None would take the part that the policy has since made its default.
    by_the_switches = {
        "head": "categorical" if today["distributional"] else "scalar",
        "target": "double_q" if today["double"] else "max_q",
        "exploration": "greedy" if today["noisy"] else "epsilon_greedy",
        "risk": "neutral",
    }
    return stored | {name: part for name, part in by_the_switches.items() if today[name] and not stored.get(name)}


def build_as_stored(settings: RunSettings, stored: dict[str, Any], device: str) -> Any:
    """The model that a folder's settings stood for when it was made."""
    if settings.algorithm is None:
        dropped = stored.keys() - inspect.signature(settings.algorithm_class).parameters.keys()
        kept = {name: value for name, value in settings.hyperparameters.items() if name not in dropped}
        settings = dataclasses.replace(settings, hyperparameters=kept)
    model = build_model(settings, device)
    today = describe(model, settings)
    if stored and settings.is_rainbow:
        stored = _in_todays_terms(stored, today, model)
    names = (stored.keys() & today.keys()) - {"seed", "format_version"}
    old = {name: stored[name] for name in names if merged(today[name], stored[name]) != today[name]}
    if not old:
        return model
    model.env.close()
    if schedule := re.fullmatch(r"HoldThenDecay\(peak=(.+)\)", str(old.get("learning_rate"))):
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
