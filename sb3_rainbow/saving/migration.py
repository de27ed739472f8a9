"""From the ``data`` of earlier formats to today's."""

from collections.abc import Mapping
from typing import Any

from sb3_rainbow.common.files import FORMAT_VERSION
from sb3_rainbow.envs import Task
from sb3_rainbow.policies.ez_greedy import EzGreedy
from sb3_rainbow.saving.old_weights import current_arguments
from sb3_rainbow.schedules import Ramp, RunPlan

# SB3's attributes that each learn() call sets, or that RainbowDQN has no use for. Only format 1 saved them.
SB3_RUN_STATE = (
    *("_total_timesteps", "_num_timesteps_at_start", "start_time", "_current_progress_remaining", "_stats_window_size"),
    *("action_noise", "use_sde", "sde_sample_freq", "use_sde_at_warmup"),
    *("_last_obs", "_last_original_obs", "_last_episode_starts"),
)
AS_BEFORE_FORMAT_5 = {"cut_n_steps": False, "search_updates": 0}


def parts_by_the_switches(settings: Mapping[str, Any]) -> dict[str, str]:
    """What a saved None stands for. Given to a new model, None would take the policy's own default instead."""
    return {
        "head": "categorical" if settings["distributional"] else "scalar",
        "exploration": "greedy" if settings["noisy"] else "epsilon_greedy",
        "risk": "neutral",
    }


def current_data(data: dict[str, Any], version: int) -> dict[str, Any]:
    data = dict(data)
    if version == 1:
        data = _from_format_1(data)
    if version < 4:
        data |= _as_before_format_4(data)
    if version < 5:
        data |= AS_BEFORE_FORMAT_5 | {"search": _current_search(data.get("search"))}
        if data.get("head") is None and data["distributional"]:
            data["head"] = parts_by_the_switches(data)["head"]
    if version < FORMAT_VERSION:  # The architecture alone does not show a body of the user's, or its arguments.
        arguments = data["policy_kwargs"] | data["architecture"]
        data["architecture"] = current_arguments(data["policy_class"], arguments, version)
    return data


def _current_search(old: EzGreedy | None) -> EzGreedy:
    """Formats 3 and 4 had a flag in place of the count of signals. Earlier ones had no search."""
    attributes = {"is_over": True} if old is None else dict(vars(old))
    search = EzGreedy()
    if attributes.pop("is_over"):
        search.stop()
    vars(search).update(attributes)
    return search


def _as_before_format_4(data: dict[str, Any]) -> dict[str, Any]:
    """The settings that make a model train on as it began. CUDA graphs change no result, so it gains those."""
    settings: dict[str, Any] = {"averaged_updates": 1, "cuda_graph": True}
    beta_followed_the_run = data["beta_anneal_steps"] is None and data["planned_timesteps"] is None
    if data["prioritized"] and beta_followed_the_run:
        settings["beta_anneal_steps"] = data["plan"].beta_ramp.end or None
    return settings


def _from_format_1(data: dict[str, Any]) -> dict[str, Any]:
    dropped = (*SB3_RUN_STATE, "optimize_memory_usage", "_support_fitted")
    data = {name: value for name, value in data.items() if name not in dropped}
    now = data.pop("_lifetime_timesteps")
    run = data.pop("_run")
    initial, final = data["exploration_initial_eps"], data["exploration_final_eps"]
    rate = data.pop("exploration_rate")
    explored = (initial - rate) / (initial - final) if initial > final else 1.0
    epsilon = Ramp(now, round(data["exploration_fraction"] * run.end), min(1.0, max(0.0, explored)))
    recipe = data.pop("env_recipe", None)
    if "_reset_record" in data:
        data["reset_record"] = data.pop("_reset_record")
    data |= {
        "plan": RunPlan(now, 0, run, epsilon, data.pop("_beta_ramp")),
        "task": (Task(recipe["id"], recipe["kwargs"]) if recipe else Task(None)).saved(),
        "architecture": data["policy_kwargs"] | data.pop("_architecture"),
        "defaulted": data.pop("_defaulted"),
        "has_learned": data["_n_updates"] > 0,
    }
    return data
