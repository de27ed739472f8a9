"""Agents as plain weights and settings, which load without running code from the file."""

import json
import os
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th

import sb3_rainbow
from sb3_rainbow.common import checks, files, generators
from sb3_rainbow.envs import Task, normalising
from sb3_rainbow.envs.making import as_vec_env
from sb3_rainbow.heads import HEADS
from sb3_rainbow.hyperparameters import Hyperparameters
from sb3_rainbow.policies.exploration import EXPLORATIONS
from sb3_rainbow.policies.risk import RISKS
from sb3_rainbow.rainbow import RainbowDQN
from sb3_rainbow.saving.migration import parts_by_the_switches
from sb3_rainbow.saving.old_tasks import task_from_fields
from sb3_rainbow.saving.old_weights import current_arguments

_SHIPPED = Path(__file__).parent / "agents"
_SETTINGS = ("gamma", "n_steps", "double", "dueling", "noisy", "distributional", "prioritized", "use_masking")
_PARTS: dict[str, dict[str, Any]] = {"head": HEADS, "exploration": EXPLORATIONS, "risk": RISKS}
_ONLY_SAVE = "cannot be exported as plain values: use save()."
# An exported agent has no replay and no optimiser state, so the usual rate would undo its skill.
_GENTLE_RATE = 1e-5


def _plain_part(name: str, part: Any) -> Any:
    """A built-in part's name, and for an instance its arguments too."""
    for key, kind in _PARTS[name].items():
        if part is kind or part == key:
            return key
        arguments = checks.parameters_of(kind)
        if type(part) is kind and arguments <= vars(part).keys():
            return {"name": key, "arguments": {each: vars(part)[each] for each in sorted(arguments)}}
    raise ValueError(f"The model's {name} {_ONLY_SAVE}")


def _plain_task(task: Task) -> dict[str, Any]:
    statistics = {
        name: {key: np.asarray(each).tolist() for key, each in own.items()} for name, own in task.statistics.items()
    }
    outer = {"id": task.id, "sb3_wrappers": task.sb3_wrappers, "statistics": statistics}
    try:
        if task.wrappers or task.vector_wrappers:
            raise TypeError("Gymnasium wrappers are code")
        inner = {name: getattr(task, name) for name in ("kwargs", "is_vector_only", "problem")}
        return outer | json.loads(json.dumps(inner))
    except TypeError as error:
        return outer | {"problem": f"an exported agent holds plain values alone ({error})"}


def export_agent(model: RainbowDQN, stem: str | os.PathLike[str], notes: dict[str, Any] | None = None) -> None:
    """Write ``stem.npz`` and ``stem.json`` for a model whose policy and parts are built in."""
    policies = [name for name in sb3_rainbow.__all__ if getattr(sb3_rainbow, name) is model.policy_class]
    if not policies:
        raise ValueError(f"The model's policy {_ONLY_SAVE}")
    given = vars(model.hyperparameters)
    hyperparameters = {name: given[name] for name in (*_SETTINGS, "n_atoms")}
    hyperparameters |= {name: _plain_part(name, given[name]) for name in _PARTS if given[name] is not None}
    settings = {
        "format_version": files.FORMAT_VERSION,
        "env": _plain_task(model.task.by_id()),
        "policy": policies[0],
        "policy_kwargs": given["policy_kwargs"] | model.architecture,
        "hyperparameters": hyperparameters,
        "exploration_rate": model.exploration_rate,
        "notes": notes or {},
    }
    try:
        text = json.dumps(settings, indent=2) + "\n"
    except TypeError as error:
        raise ValueError(f"{error}, so the model's policy_kwargs or notes {_ONLY_SAVE}") from error
    weights = model.policy.playing_network.state_dict(prefix="q_net.")
    weights |= model.policy.playing_head.state_dict(prefix="head.")
    with files.atomic_write(Path(f"{stem}.npz")) as file:
        np.savez(file, **{name: value.cpu().numpy() for name, value in weights.items()})
    files.write_text(Path(f"{stem}.json"), text)


def _read_agent(stem: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, th.Tensor]]:
    """Its settings, and its weights for both the online and the target network."""
    with files.naming_damage(f"{stem}.json", "an exported agent"):
        settings = json.loads(Path(f"{stem}.json").read_bytes())
        version = settings["format_version"]
    files.check_format_version(version, f"{stem}.json")
    with files.naming_damage(f"{stem}.npz", "an agent's weights"), np.load(f"{stem}.npz", allow_pickle=False) as arrays:
        weights = {name: th.from_numpy(arrays[name]) for name in arrays}
    return settings, weights | {name.replace("q_net.", "q_net_target.", 1): each for name, each in weights.items()}


def _arguments_from(settings: dict[str, Any], policy: type) -> dict[str, Any]:
    """RainbowDQN's, from an exported agent's settings."""
    saved = settings["hyperparameters"]
    arguments = parts_by_the_switches(saved) | saved
    for name, kinds in _PARTS.items():
        part = arguments.get(name)
        if isinstance(part, dict):
            arguments[name] = kinds[part["name"]](**part["arguments"])
    arguments["policy_kwargs"] = current_arguments(policy, settings["policy_kwargs"], settings["format_version"])
    # A file may state what has no effect, which a new model would refuse.
    for dotted_name in Hyperparameters(**arguments).ineffective():
        table, _, name = dotted_name.rpartition(".")
        holder = arguments.get(table, {}) if table else arguments
        holder.pop(name, None)
    return arguments


def import_agent(stem: str | os.PathLike[str], env: Any = None, device: str = "auto", **changes: Any) -> RainbowDQN:
    """Load what :func:`export_agent` wrote. To train it further, pass an ``env``.

    :param changes: hyperparameters. The default learning rate is far below a new model's.
    """
    settings, weights = _read_agent(stem)
    policy = getattr(sb3_rainbow, settings["policy"])
    task = task_from_fields(settings["env"])
    with generators.restored():
        games = task.make(1) if env is None else task.complete(as_vec_env(env, monitor=True), None)
        normalising.start_from(games, task.statistics)
        model = RainbowDQN(policy, games, _GENTLE_RATE, device=device, **_arguments_from(settings, policy))
    try:
        model.set_parameters({"policy": weights, "policy.optimizer": model.policy.optimizer.state_dict()})
    except RuntimeError as error:
        raise ValueError(
            f"The agent for {task.id} does not fit an env with {model.observation_space} and {model.action_space}: "
            "pass one with the observations and actions that it trained on."
        ) from error
    model.exploration_rate = settings["exploration_rate"]
    model.configure(**changes)
    return model


def load_pretrained(
    env_id: str = "Snake-20x20-v0", env: Any = None, device: str = "auto", agent: str = "lanes", **changes: Any
) -> RainbowDQN:
    """A shipped agent, which plays boards of any size. The other arguments are those of :func:`import_agent`.

    :param env_id: what it plays if there is no ``env``
    :param agent: "lanes", which was taught a strategy and is the stronger, or "self-taught"
    """
    shipped = sorted(path.stem for path in _SHIPPED.glob("*.json"))
    if agent not in shipped:
        raise ValueError(f"There is no pretrained agent {agent!r}: choose from {', '.join(shipped)}.")
    game = gym.spec(json.loads((_SHIPPED / f"{agent}.json").read_bytes())["env"]["id"]).entry_point
    ids = [name for name, spec in gym.registry.items() if spec.entry_point == game]
    if env_id not in ids:
        raise ValueError(f"There is no pretrained agent for {env_id!r}: choose from {', '.join(ids)}.")
    return import_agent(_SHIPPED / agent, Task(env_id).make(1) if env is None else env, device, **changes)
