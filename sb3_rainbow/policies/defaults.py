"""The hyperparameters that a model gets for flat observations, and for images."""

import itertools
from typing import Any

from gymnasium import spaces

from sb3_rainbow.buffers.codecs import codec_for

USUAL_ATOMS = 51
_MAX_DEFAULT_BUFFER_BYTES = 2 * 2**30


def pacing(updates_per_step: float) -> dict[str, int]:
    """The shortest round that comes within 5% of this many updates a vector step."""
    for steps in itertools.count(1):
        updates = steps * updates_per_step
        if abs(round(updates) - updates) <= 0.05 * updates:
            break
    return {"train_freq": steps, "gradient_steps": round(updates)}


def default_buffer_size(least: int, n_envs: int, observation_space: spaces.Space) -> int:
    """A thousand steps of each env, and at least ``least`` transitions, as far as memory allows."""
    wanted = min(max(least, 1000 * n_envs), 2_000_000)
    affordable = _MAX_DEFAULT_BUFFER_BYTES // codec_for(observation_space).nbytes
    return max(min(wanted, affordable), 16 * n_envs)


def flat_defaults(n_envs: int, observation_space: spaces.Space) -> dict[str, Any]:
    if n_envs <= 64:  # Each transition is replayed as often as with one env.
        updates_per_step = n_envs / 2
        batch_size = 128
    else:  # More envs are a sign that data is cheap.
        updates_per_step = max(8, 2048 // n_envs)
        batch_size = 256 if n_envs < 1024 else 512
    return pacing(updates_per_step) | {
        "learning_rate": 1e-3,
        "buffer_size": default_buffer_size(100_000, n_envs, observation_space),
        "learning_starts": max(1000, 10 * n_envs),
        "batch_size": batch_size,
        "gamma": 0.99,
        "n_steps": 3,
        "cut_n_steps": True,
        "target_update_gradient_steps": 50,
        "n_atoms": USUAL_ATOMS,
        "alpha": 0.5,
        "beta_initial": 0.4,
        "exploration_initial_eps": 1.0,
        "exploration_final_eps": 0.05,
    }


def image_defaults(n_envs: int, observation_space: spaces.Space, is_large: bool) -> dict[str, Any]:
    """Convolutions make each row of a batch costly, so these train on each transition less often."""
    defaults = flat_defaults(n_envs, observation_space)
    defaults["buffer_size"] = default_buffer_size(500_000, n_envs, observation_space)
    if is_large and n_envs >= 32:  # A long run, most likely on a GPU, which is fastest with few large updates.
        long_run = {"learning_rate": 2.5e-4, "target_update_gradient_steps": 250}
        return defaults | pacing(1) | long_run | {"batch_size": min(4 * n_envs, 512)}
    batch_size = min(max(2 * n_envs, 32), 512)
    has_cheap_updates_and_little_data = not is_large and n_envs <= 8
    updates_per_step = n_envs / 2 if has_cheap_updates_and_little_data else min(n_envs / 4, 2)
    return defaults | pacing(updates_per_step) | {"learning_rate": 5e-4, "batch_size": batch_size}
