"""A policy's weights and arguments from earlier formats, in today's terms."""

from collections.abc import Mapping
from typing import Any

import torch as th

from sb3_rainbow.heads import CategoricalHead, ScalarHead


def current_weights(weights: Mapping[str, Any], head_has_parameters: bool) -> Mapping[str, Any]:
    """:param head_has_parameters: such a head has a target copy and an average"""
    if "values.support" in weights:
        weights = _with_head_of_format_1(weights)
    if any(key.startswith("q_net_average.") for key in weights):
        return weights
    # Format 4 began the average and the head's copies. With a count of 0, the online network plays.
    added = _renamed(weights, "q_net.", "q_net_average.") | {"average._extra_state": th.tensor(0)}
    if head_has_parameters:
        added |= _renamed(weights, "head.", "head_target.") | _renamed(weights, "head.", "head_average.")
    return {**weights, **added}


def _renamed(weights: Mapping[str, Any], old_prefix: str, new_prefix: str) -> dict[str, Any]:
    return {
        new_prefix + key.removeprefix(old_prefix): each for key, each in weights.items() if key.startswith(old_prefix)
    }


def _with_head_of_format_1(weights: Mapping[str, Any]) -> dict[str, Any]:
    """It called the head "values", and kept its fit otherwise."""
    support = weights["values.support"]
    reach = weights["values.reach"][1]
    is_fitted = bool(reach.any()) or support[[0, -1]].tolist() != [-1, 1]
    head = {"head.support": support, "head._extra_state": reach.new_tensor([is_fitted, 0, *reach.tolist()])}
    return {key: value for key, value in weights.items() if not key.startswith("values.")} | head


def current_arguments(policy_class: type, arguments: dict[str, Any], version: int) -> dict[str, Any]:
    """A policy's arguments, with whatever keeps their meaning today."""
    if version == 1 and "distributional" in arguments:  # From a policy's own file.
        arguments = dict(arguments)
        n_atoms = arguments.pop("n_atoms")
        arguments["head"] = CategoricalHead(n_atoms) if arguments.pop("distributional") else ScalarHead()

    # By name, since the policies import this module.
    lineage = {kind.__name__ for kind in policy_class.__mro__}
    body = (arguments.get("features_extractor_class") or policy_class.default_extractor).__name__  # type: ignore[attr-defined]
    normalises_by_default = ("CnnPolicy" in lineage and body == "AnySizeCNN") or (
        "MultiInputPolicy" in lineage and body == "DictExtractor"
    )
    if version < 5 and normalises_by_default:
        arguments = _with_defaults(arguments, "features_extractor_kwargs", {"normalise": False})
    if version < 3 and "CnnPolicy" in lineage and body == "AnySizeCNN":
        as_it_was: dict[str, Any] = {"shallow": False}
        if version == 1:
            as_it_was |= {"channels": "first", "scale": 1.0}
        return _with_defaults(arguments, "features_extractor_kwargs", as_it_was)
    if version < 4 and "SnakePolicy" in lineage:
        return with_stated_view_size(arguments)
    return arguments


def with_stated_view_size(arguments: dict[str, Any]) -> dict[str, Any]:
    """Up to format 3, stating ``pooled`` either way selected SnakePolicy's view for one board size."""
    body = arguments.get("features_extractor_class")
    has_own_body = body is not None and getattr(body, "__name__", None) != "SnakeExtractor"
    for key in ["view_kwargs"] if has_own_body else ["view_kwargs", "features_extractor_kwargs"]:
        if "pooled" in (arguments.get(key) or {}):
            arguments = _with_defaults(arguments, key, {"any_size": False})
    return arguments


def _with_defaults(arguments: dict[str, Any], key: str, defaults: dict[str, Any]) -> dict[str, Any]:
    return arguments | {key: defaults | (arguments.get(key) or {})}
