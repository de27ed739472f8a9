"""Settings that would have no effect. A user's own are refused, and those that came with a recipe are dropped."""

from collections.abc import Collection, Mapping
from typing import Any

from sb3_rainbow import RainbowDQN
from sb3_rainbow.common import checks
from sb3_rainbow.experiments import snake
from sb3_rainbow.experiments.runs.callbacks import most_updates, priming_step
from sb3_rainbow.experiments.runs.settings import RunSettings, dotted_names

Unused = dict[str, str]  # For each setting's dotted name, the sentence that says why.


def refuse(unused: Unused, asked: Collection[str]) -> None:
    for name, sentence in unused.items():
        if name in asked:
            raise ValueError(sentence)


def _sentences(reasons: Mapping[str, str]) -> Unused:
    return {name: f"{name} would have no effect, since {reason}: leave it out." for name, reason in reasons.items()}


def in_settings(settings: RunSettings) -> Unused:
    """Those that the other settings alone show to be so."""
    reasons = _of_snake(settings) | _of_the_algorithm(settings)
    if not settings.validations:
        reasons["validation_games"] = "there are no validations"
    if "shrink" in settings.resets and settings.resets.get("last_layers") is None:
        reasons["resets.shrink"] = "every layer is reset unless resets.last_layers is set"
    return _sentences(reasons)


def _of_snake(settings: RunSettings) -> dict[str, str]:
    reasons = {}
    is_snake = snake.is_snake(settings.env)
    if not is_snake:
        for name in snake.PENALTIES:
            if getattr(settings, name):
                reasons[name] = f"it is for Snake, and the env is {settings.env}"
    if settings.phase_in_steps and not (is_snake and snake.is_shaped(settings)):
        reasons["phase_in_steps"] = f"the run has none of {', '.join(snake.PENALTIES)}"
    if is_snake and settings.env_kwargs.get("observation") != "window":
        for table in ("env_kwargs", "training_env_kwargs"):
            if "view_radius" in getattr(settings, table):
                reasons[f"{table}.view_radius"] = "the observation is not 'window'"
    return reasons


def _of_the_algorithm(settings: RunSettings) -> dict[str, str]:
    given = settings.hyperparameters
    reasons = {}
    for name in ("tensorboard_log", "verbose"):
        if given.get(name):
            reasons[name] = "a run writes its own log, into its folder"
    has_own_rate = given.get("learning_rate") is not None or "policy_kwargs.optimizer_kwargs.lr" in dotted_names(given)
    if settings.peak_learning_rate is not None and has_own_rate:
        reasons["peak_learning_rate"] = "the learning rate is also given"
    return reasons if settings.is_rainbow else reasons | _of_another_algorithm(settings)


def _of_another_algorithm(settings: RunSettings) -> dict[str, str]:
    given = settings.hyperparameters
    only_rainbows = checks.parameters_of(RainbowDQN) - checks.parameters_of(settings.algorithm_class)
    needs_rainbow = f"it needs RainbowDQN, and the algorithm is {settings.algorithm}"
    reasons = {name: needs_rainbow for name in given if name in only_rainbows}
    if settings.priming_gradient_steps:
        reasons["priming_gradient_steps"] = needs_rainbow
    # SB3 takes these without a word.
    if "n_steps" in given and given.get("replay_buffer_class"):
        reasons["n_steps"] = "SB3 does not hand it to a replay_buffer_class"
    if "sde_sample_freq" in given and not given.get("use_sde"):
        reasons["sde_sample_freq"] = "use_sde is off"
    if "rms_prop_eps" in given and given.get("use_rms_prop") is False:
        reasons["rms_prop_eps"] = "use_rms_prop is off"
    return reasons


def at_this_pace(model: Any, settings: RunSettings) -> Unused:
    """Those whose moment the run would never reach."""
    reasons = {}
    if settings.priming_gradient_steps and priming_step(model) >= settings.steps:
        reasons["priming_gradient_steps"] = f"the run ends before priming, at step {priming_step(model):,}"
    if settings.resets.get("max_resets") != 0 and "every_gradient_steps" in settings.resets:
        updates = most_updates(model, settings)
        if settings.resets["every_gradient_steps"] >= updates:
            reasons["resets"] = f"the run makes at most {updates:,.0f} gradient steps"
    return _sentences(reasons)


def named_in(error: ValueError, arguments: Mapping[str, Any]) -> str | None:
    """The dotted name of the argument that RainbowDQN has refused as having no effect, if that is the error."""
    name, phrase, _ = str(error).partition(" would have no effect")
    return name if phrase and name in dotted_names(arguments) else None
