"""Agents as plain weights and settings, which load without running code from the file."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium.vector import VectorEnv

from sb3_rainbow.envs import make_vector_env
from sb3_rainbow.files import FORMAT_VERSION, atomic_write, check_format_version, write_text
from sb3_rainbow.rainbow import RainbowDQN

_SHIPPED = Path(__file__).parent / "agents"
_SETTINGS = ("gamma", "n_steps", "double", "dueling", "noisy", "distributional", "prioritized", "n_atoms")


def export_agent(model: RainbowDQN, stem: str | os.PathLike[str], notes: dict[str, Any] | None = None) -> None:
    """Write ``stem.npz`` and ``stem.json`` for a model that has a built-in policy and a registered env."""
    names = [name for name, kind in model.policy_aliases.items() if kind is model.policy_class]
    if not names or model.env_recipe is None:
        raise ValueError("Only a built-in policy on a registered env can be exported: use save().")
    settings = {
        "format_version": FORMAT_VERSION,
        "env": model.env_recipe,
        "policy": names[0],
        "policy_kwargs": model.policy_kwargs | model.policy.architecture(),
        "hyperparameters": {name: getattr(model, name) for name in _SETTINGS},
        "exploration_rate": model.exploration_rate,
        "notes": notes or {},
    }
    text = json.dumps(settings, indent=2) + "\n"
    weights = {name: value for name, value in model.policy.state_dict().items() if "_target." not in name}
    with atomic_write(Path(f"{stem}.npz")) as file:
        np.savez(file, **{name: value.cpu().numpy() for name, value in weights.items()})
    write_text(Path(f"{stem}.json"), text)


def import_agent(stem: str | os.PathLike[str], env: VectorEnv | None = None, device: str = "auto") -> RainbowDQN:
    """Load what :func:`export_agent` wrote. To train it further, pass an ``env``."""
    settings = json.loads(Path(f"{stem}.json").read_bytes())
    check_format_version(settings["format_version"], f"{stem}.json")
    if env is None:
        env = make_vector_env(settings["env"]["id"], 1, **settings["env"]["kwargs"])
    with th.random.fork_rng(devices=[]):
        model = RainbowDQN(
            settings["policy"],
            env,
            policy_kwargs=settings["policy_kwargs"],
            device=device,
            **settings["hyperparameters"],
        )
    with np.load(f"{stem}.npz", allow_pickle=False) as arrays:
        weights = {name: th.from_numpy(arrays[name]) for name in arrays}
    weights |= {name.replace("q_net.", "q_net_target.", 1): value for name, value in weights.items()}
    model.set_parameters({"policy": weights, "policy.optimizer": model.policy.optimizer.state_dict()})
    model.exploration_rate = settings["exploration_rate"]
    return model


def load_pretrained(env_id: str = "Snake-20x20-v0", env: VectorEnv | None = None, device: str = "auto") -> RainbowDQN:
    """The best agent that we have trained for this id's default observation and actions."""
    shipped = sorted(path.stem for path in _SHIPPED.glob("*.json"))
    if env_id not in shipped:
        raise ValueError(f"There is no pretrained agent for {env_id!r}: choose from {', '.join(shipped)}.")
    return import_agent(_SHIPPED / env_id, env, device)
