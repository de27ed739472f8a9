"""A new run that starts from another model's weights."""

import dataclasses
import inspect
import tempfile
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_rainbow import RainbowDQN
from sb3_rainbow.experiments import snake
from sb3_rainbow.experiments.env_ids import registered_spec
from sb3_rainbow.experiments.runs import building, unused
from sb3_rainbow.experiments.runs.folder import RunFolder, write_json
from sb3_rainbow.experiments.runs.model_files import load_model, save_model
from sb3_rainbow.experiments.runs.settings import RunSettings, merged, names_of, settings_for

# These give the weights their shapes and their meaning, so they come from the model and never from a recipe.
_NETWORK = ("dueling", "noisy", "distributional", "head", "n_atoms", "v_min", "v_max")
# These come from the model where neither the recipe nor the user has them.
_LEARNING = ("learning_rate", "gamma", "n_steps", "tau", "double", "target", "risk", "prioritized", "use_masking")
_PACE = ("buffer_size", "learning_starts", "batch_size", "gradient_steps", "target_update_gradient_steps")


@dataclass(frozen=True)
class StartModel:
    """The model that a run starts from.

    :param name: as the user gave it
    :param run: the settings of the run that trained it, if it is still in its folder
    :param is_shipped: whether it is one of the shipped agents
    """

    name: str
    model: Any
    run: RunSettings | None = None
    is_shipped: bool = False

    def arguments(self, settings: RunSettings) -> tuple[Any, dict[str, Any]]:
        """The policy and the arguments that build a model like it. The settings' own outrank them."""
        model = self.model
        if not settings.is_rainbow:
            return model.policy_class, {"policy_kwargs": model.policy_kwargs}
        names = [*_NETWORK, *_LEARNING]
        if not any(name.startswith("exploration") for name in settings.hyperparameters):
            names.append("exploration")
        if model.prioritized:
            names.append("alpha")
        defaults = inspect.signature(RainbowDQN).parameters
        arguments = {name: getattr(model, name) for name in names if getattr(model, name) != defaults[name].default}
        return model.policy_class, arguments | {"policy_kwargs": merged(model.policy_kwargs, model.architecture)}

    def fit_to(self, env: VecEnv, settings: RunSettings) -> None:
        """Check that the model can play ``env``, and give that its normalising statistics."""
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.zip")
            save_model(self.model, path)
            try:
                fitted_env = load_model(settings, path, "cpu", env).env
            except ValueError as error:
                cause = str(error.__cause__ or error).replace(str(path), "it").rstrip(".")
                raise ValueError(f"{self.name} does not fit this run on {settings.env}. {cause}.") from error
        if unwrap_vec_normalize(fitted_env) is not unwrap_vec_normalize(env):
            raise ValueError(f"{self.name} was trained under VecNormalize: keep that among the wrappers.")

    def copy_weights_to(self, model: Any) -> None:
        if isinstance(self.model, RainbowDQN):  # Training goes on from the weights that played, and not the latest.
            policy = self.model.policy
            policy.q_net.load_state_dict(policy.playing_network.state_dict())
            policy.head.load_state_dict(policy.playing_head.state_dict())
        weights = {"policy": self.model.get_parameters()["policy"]}
        try:
            model.set_parameters(model.get_parameters() | weights)
        except (RuntimeError, ValueError) as error:
            detail = " ".join(str(error).split())[:300]
            raise ValueError(
                f"The weights of {self.name} do not fit the network that these settings make: "
                f"leave out those of the policy and the head. ({detail})"
            ) from error


def create_run(
    out: Path | None, start: StartModel, preset: str | None, changes: Mapping[str, Any], device: str
) -> RunFolder:
    """A run folder whose model, at step 0, has the start model's weights. It needs that model no more."""
    asked = names_of(changes)
    if "policy_kwargs.noisy_sigma" in asked:
        raise ValueError("policy_kwargs.noisy_sigma would have no effect, since the noise comes with the weights.")
    settings = _settings(start, preset, changes)
    if not issubclass(settings.algorithm_class, type(start.model)):
        raise ValueError(
            f"{start.name} is a {type(start.model).__name__}, which {settings.algorithm} cannot start from."
        )
    checked = building.check(settings, device, start.arguments(settings))
    unused.refuse(checked.unused, asked)
    settings = checked.settings

    with closing(building.training_env(settings)) as env:
        start.fit_to(env, settings)
        model = building.model_on(env, settings, device, start.arguments(settings)).model
        start.copy_weights_to(model)
        model.task = building.task_for(settings)
        folder = RunFolder.claim(out, settings.env)
        write_json(folder.origin, {"model": start.name, "steps": start.model.num_timesteps})
        save_model(model, folder.model)
    folder.write_settings(settings)  # Last, since it makes the folder a run.
    return folder


def _settings(start: StartModel, preset: str | None, changes: Mapping[str, Any]) -> RunSettings:
    source = start.run or _settings_of_a_file(start, changes)
    new_env = changes.get("env") or snake.PRESETS.get(preset or "", {}).get("env") or source.env
    inherited = _moved_to(source, new_env).without(["seed", "resets", "priming_gradient_steps", "planned_timesteps"])
    if preset is not None or start.is_shipped:
        task = _task_of(inherited) | dict(changes)
        settings = settings_for(preset or snake.preset_for_agent(start.name, RunSettings().updated(task)), task)
        if preset is None:  # The recipe's rate is for a new network, and would undo the agent's skill.
            settings = settings.without(["peak_learning_rate"])
    else:
        settings = _with_changes(inherited, start, changes)
        stays_on_snake = snake.is_snake(source.env) and snake.is_snake(settings.env)
        if stays_on_snake and settings.wrappers and "wrappers" not in changes:
            wrappers = snake.on_own_board(settings.wrappers, settings, largest=snake.board_of(source))
            settings = dataclasses.replace(settings, wrappers=wrappers)
    own = {key: value for key, value in changes.items() if key != "wrappers"}
    return settings.without([*_NETWORK, "policy", "policy_kwargs"]).updated(own).with_usual_preprocessing()


def _with_changes(inherited: RunSettings, start: StartModel, changes: Mapping[str, Any]) -> RunSettings:
    asked = names_of(changes)
    sets_epsilon = any(name.startswith("exploration_") for name in asked)
    if sets_epsilon and not getattr(getattr(start.model, "exploration", None), "uses_epsilon", True):
        inherited = inherited.without(["exploration"])
    if start.run is None and changes.get("n_envs", inherited.n_envs) != inherited.n_envs:
        inherited = inherited.without([*_PACE, "train_freq"])  # They suit its own number of envs.
    return inherited.overridden(changes)


def _task_of(settings: RunSettings) -> dict[str, Any]:
    """The settings that say what is played and by which algorithm, without those of a recipe."""
    task: dict[str, Any] = {"env": settings.env, "env_kwargs": settings.env_kwargs, "algorithm": settings.algorithm}
    wrappers = [entry for entry in settings.wrappers or () if not snake.is_of_a_recipe(entry)]
    return task | {"wrappers": wrappers or None}


def _moved_to(settings: RunSettings, env_id: str) -> RunSettings:
    """On another env. The old one's arguments carry over to another id of the same game, but for its size."""
    if env_id == settings.env:
        return settings
    old, new = registered_spec(settings.env), registered_spec(env_id)
    if old is not None and new is not None and old.entry_point == new.entry_point:
        left_behind = ["env_kwargs.height", "env_kwargs.width"]
    else:
        left_behind = ["env_kwargs", "training_env_kwargs"]
        settings = settings.updated({"wrappers": _task_of(settings)["wrappers"]})
    return settings.without(left_behind).updated({"env": env_id})


def _settings_of_a_file(start: StartModel, changes: Mapping[str, Any]) -> RunSettings:
    """Those that a model shows by itself: its task and its pace."""
    model = start.model
    task = start.model.task.by_id()
    values: dict[str, Any] = {"n_envs": model.n_envs, "train_freq": [model.train_freq[0], model.train_freq[1].value]}
    values |= {name: getattr(model, name) for name in _PACE if getattr(model, name) is not None}
    if task.sb3_wrappers:
        module = "stable_baselines3.common.vec_env"
        values["wrappers"] = [{f"{module}:{name}": arguments} for name, arguments in task.sb3_wrappers]
    is_plain = not (task.refusal or task.wrappers or task.vector_wrappers or task.is_vector_only)
    if is_plain:
        return RunSettings().updated(values | {"env": task.id, "env_kwargs": task.kwargs})
    if "env" not in changes:
        raise ValueError(
            f"The env of {start.name} cannot be written as settings: "
            "state it with --env, --env-set and --set wrappers=[...]."
        )
    return RunSettings().updated(values | {"env": changes["env"]})
