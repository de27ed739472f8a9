"""From the ``data`` of earlier formats to today's."""

from typing import Any

from sb3_rainbow.envs import Task
from sb3_rainbow.policies.search import Search
from sb3_rainbow.schedules import Ramp, RunPlan

# SB3's attributes that format 1 saved, and that a model makes for itself.
_DROPPED = (
    *("_total_timesteps", "_num_timesteps_at_start", "action_noise", "start_time", "use_sde", "sde_sample_freq"),
    *("_current_progress_remaining", "_stats_window_size", "optimize_memory_usage", "use_sde_at_warmup"),
    "_support_fitted",
)


def current_data(data: dict[str, Any], version: int) -> dict[str, Any]:
    if version == 1:
        data = _from_format_1(data)
    architecture = data["policy_class"].current_arguments(data["architecture"], version)
    return {"search": Search(is_over=True)} | data | {"architecture": architecture}  # Format 3 began the search.


def _from_format_1(data: dict[str, Any]) -> dict[str, Any]:
    data = {name: value for name, value in data.items() if name not in _DROPPED}
    now, run, recipe = data.pop("_lifetime_timesteps"), data.pop("_run"), data.pop("env_recipe", None)
    initial, final, rate = data["exploration_initial_eps"], data["exploration_final_eps"], data.pop("exploration_rate")
    explored = (initial - rate) / (initial - final) if initial > final else 1.0
    epsilon = Ramp(now, round(data["exploration_fraction"] * run.end), min(1.0, max(0.0, explored)))
    architecture = data["policy_kwargs"] | data.pop("_architecture")
    data |= {
        "plan": RunPlan(now, 0, run, epsilon, data.pop("_beta_ramp")),
        "task": (Task(recipe["id"], recipe["kwargs"]) if recipe else Task(None)).saved(),
        "architecture": architecture,
        "defaulted": data.pop("_defaulted"),
        "has_learned": data["_n_updates"] > 0,
    }
    return data
