"""A checkpoint: a model's archive, with all else that an exact resume needs."""

from typing import Any

import numpy as np
import torch as th

from sb3_rainbow.common import devices, files, generators
from sb3_rainbow.envs.capture import capture_env
from sb3_rainbow.saving import archives, models, old_tasks

# These parts of a buffer's contents get entries of their own, which are read straight into the new buffer.
_LARGE_CONTENTS = ("observations", "frames", "spares")  # The last holds final observations.


def save(model: Any, path: files.File, extra: Any) -> None:
    if model.env is None:
        raise ValueError("A checkpoint holds the env and the buffer, and this model has none: use save().")
    if model._is_mid_step:
        raise RuntimeError("A step is half done: save checkpoints from _on_rollout_start, not _on_step.")
    actor = model.actor
    buffer, arrays = _taken_apart(model.replay_buffer)
    run_state = {
        "buffer": buffer,
        "n_envs": model.n_envs,
        "env": None if actor.observations is None else capture_env(model.env),
        "observations": (actor.observations, model._last_original_obs, model.diagnostics.live_returns),
        "masks": actor.masks,
        "action_values": None if actor.pending_preferences is None else np.array(actor.pending_preferences.result()),
        "rounds": model.rounds.get_state(),
        "generators": generators.get_state(),
        "has_stated_task": model._stated_task is not None,
        "extra": extra,
    }
    archives.write(path, models.archive_of(model)._replace(run_state=run_state, arrays=arrays))


def _taken_apart(buffer: Any) -> tuple[Any, dict[str, np.ndarray]]:
    """One of ours as its capacity and small contents, and its large arrays. Any other buffer stays whole."""
    if not hasattr(buffer, "get_contents"):
        return buffer, {}
    contents = buffer.get_contents()
    arrays = {name: contents.pop(name) for name in _LARGE_CONTENTS if name in contents}
    return (buffer.capacity, contents), arrays


def load(kind: Any, path: files.File, env: Any, device: Any, custom_objects: dict[str, Any]) -> Any:
    with archives.opened_checkpoint(path, custom_objects) as archive:
        run: Any = archive.run_state
        model = models.from_archive(kind, archive, device, dict(custom_objects))
        task = model.task
        fitted = None if env is None else model._fitted(env)
        if fitted is None or fitted.num_envs != run["n_envs"]:
            raise ValueError(f"{path} was saved with {run['n_envs']} envs: resume it with as many.")
        model._adopt(fitted)
        model.replay_buffer = _put_together(model, run["buffer"], archive.arrays)
    model.task = task if run.get("has_stated_task") else None
    model.checkpoint_extra = run["extra"]
    model.plan.is_resumed = True
    if "rounds" in run:  # From format 4.
        model.rounds.set_state(run["rounds"], model.replay_buffer)
    if run["env"] is not None and old_tasks.restore_env(model.env, run["env"]):
        _restore_episodes(model, run)
    return model


def _put_together(model: Any, saved: Any, arrays: Any) -> Any:
    if not isinstance(saved, tuple):
        saved.device = model.device
        return saved
    capacity, contents = saved
    buffer = model.make_buffer(model.hyperparameters, capacity)
    buffer.set_contents(contents | arrays)
    return buffer


def _restore_episodes(model: Any, run: dict[str, Any]) -> None:
    observations, model._last_original_obs, model.diagnostics.live_returns = run["observations"]
    model.actor.observe(observations)
    model.actor.masks = run.get("masks")
    if run.get("action_values") is not None:
        model.actor.pending_preferences = devices.Download(th.tensor(run["action_values"]))
    model.is_seeded = True
    generators.set_state(*run["generators"])
