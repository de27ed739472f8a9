"""Changing a built model's hyperparameters, and telling each part that must hear of it."""

from typing import Any

from sb3_rainbow.buffers import replay
from sb3_rainbow.execution import Executor
from sb3_rainbow.hyperparameters import EPSILON_NAMES


def configure(model: Any, changes: dict[str, Any]) -> None:
    """If one change is refused, none is made."""
    stated = {name for name, value in changes.items() if value is not None}
    has_default_exploration = "exploration" in model.defaulted
    if stated.intersection(EPSILON_NAMES) and has_default_exploration and not model.hyperparameters.uses_epsilon:
        changes = {"exploration": "epsilon_greedy"} | changes
        stated.add("exploration")
    defaults = model.policy_class.default_hyperparameters(model.n_envs, model.observation_space)
    settings, touched = model.hyperparameters.changed(changes, defaults, model.n_envs)
    if changes.get("compile"):
        Executor.require_compiler()

    if model.replay_buffer is not None and "replay" in touched:
        model.write_priorities()
        model.replay_buffer = replay.refilled(model.make_buffer(settings), model.replay_buffer)
        model.rounds.note_buffer(model.replay_buffer)
    elif model.replay_buffer is not None and "returns" in touched:
        replay.set_returns(model.replay_buffer, settings.gamma, settings.n_steps)

    model.adopt_hyperparameters(settings)
    model.defaulted -= stated
    pass_on_settings(model)
    if "range" in touched:
        model.policy.set_range(settings.v_min, settings.v_max)
    if touched & {"replay", "range", "returns"}:
        model.discard_prepared_work()
    if "beta" in touched:
        model.plan.restart_beta(settings, model.n_updates)
    if "epsilon" in touched:
        model.plan.restart_epsilon(settings, model.n_envs)
    if "seed" in stated:
        model.is_seeded = False


def pass_on_settings(model: Any) -> None:
    """Hand the parts the settings that they hold themselves. A new object, even an equal one, makes graphs stale."""
    settings = model.hyperparameters
    learner = model.learner
    model.policy.risk = settings.risk
    if settings.target is not None or settings.chosen_target() != learner.target:
        learner.target = settings.chosen_target()
    if settings.max_grad_norm != learner.max_grad_norm:
        learner.max_grad_norm = settings.max_grad_norm
    model.executor.configure(settings.cuda_graph, settings.compile)
    if settings.averaged_updates == 1:
        model.policy.average.updates = 0
