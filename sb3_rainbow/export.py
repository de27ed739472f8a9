"""A model as an ONNX file, which is checked against the model before it is written."""

import copy
import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium.vector.utils import batch_space
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

from sb3_rainbow.common import files, generators
from sb3_rainbow.policies.risk import Neutral
from sb3_rainbow.rainbow import RainbowDQN

_GAMES, _STEPS = 5, 8
_TOLERANCE = 1e-3  # As a share of the largest value.


class _Exported(nn.Module):
    """The policy, behind the model's VecNormalize if it has one."""

    def __init__(self, model: RainbowDQN) -> None:
        super().__init__()
        task = model.task
        self.policy = copy.deepcopy(model.policy).cpu()
        self.has_risk = self.policy.risk not in (None, Neutral())
        self._normalising = dict(task.sb3_wrappers).get("VecNormalize", {})
        self._moments = {
            name: (
                th.tensor(each["mean"]).float(),
                th.tensor(each["var"] + self._normalising["epsilon"]).sqrt().float(),
            )
            for name, each in task.statistics.items()
            if self._normalising.get("norm_obs") and name.startswith("obs_rms")
        }

    def _normalised(self, observations: Any, name: str = "obs_rms") -> Any:
        if isinstance(observations, dict):
            return {key: self._normalised(part, f"{name}.{key}") for key, part in observations.items()}
        if name not in self._moments:
            return observations
        (mean, deviation), limit = self._moments[name], self._normalising["clip_obs"]
        return ((observations.float() - mean) / deviation).clamp(-limit, limit)

    def forward(self, observations: Any) -> tuple[th.Tensor, ...]:
        policy = self.policy
        outputs = policy.outputs(policy.q_net, policy.prepare(self._normalised(observations)))
        return (policy.head.mean(outputs), policy.preferences(outputs))[: 1 + self.has_risk]


def export_onnx(model: RainbowDQN, path: str | os.PathLike[str]) -> None:
    """Write the mean weights as a graph from a batch of "observations" to their "q_values".

    A Dict's entries are inputs under their own keys. A model with a ``risk`` also gives the "preferences" that it
    ranks actions by. A VecNormalize is part of the graph; the env's other wrappers are not.
    """
    try:
        import onnxruntime
        import onnxscript  # noqa: F401  torch's exporter needs it.
    except ImportError as error:
        raise ImportError(f'ONNX export needs pip install "snake-rainbow[onnx]" ({error}).') from error
    if not isinstance(model, RainbowDQN):
        raise TypeError(f"Only a RainbowDQN can be exported, not a {type(model).__name__}.")
    with generators.restored(0):
        module, batches = _Exported(model).eval(), _observations(model)
    example = batches[0]
    names = list(example) if isinstance(example, dict) else ["observations"]
    with _quiet_exporter():
        program: Any = th.onnx.export(
            module,
            kwargs={"observations": example},  # Among args, a Dict would be taken for keyword arguments.
            input_names=names,
            output_names=["q_values", "preferences"][: 1 + module.has_risk],
            dynamic_shapes={"observations": tree_map(lambda _: {0: "batch"}, example)},
            verbose=False,
        )
    if statistics := model.task.statistics:
        program.model.metadata_props["statistics"] = json.dumps(statistics, default=np.ndarray.tolist)
    graph = program.model_proto.SerializeToString()

    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    for batch in (*batches, tree_map(lambda each: each[:1], example)):
        results = session.run(None, {name: each.numpy() for name, each in zip(names, tree_leaves(batch), strict=True)})
        for result, wanted in zip(results, (each.detach().numpy() for each in module(batch)), strict=True):
            if result.shape != wanted.shape or not abs(result - wanted).max() <= _TOLERANCE * max(1, abs(wanted).max()):
                raise ValueError(f"{path} was not written, as its graph gives other values than the model does.")
    with files.atomic_write(Path(path)) as file:
        file.write(graph)


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It warns of its own internals, such as torchvision's absence. The check of the graph is what counts."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _observations(model: RainbowDQN) -> list[Any]:
    """Batches from random play, before any VecNormalize; or from the space, if the env cannot be made."""
    task = model.task
    if task.problem or task.id is None:
        batches = [batch_space(model.observation_space, _GAMES).sample() for _ in range(_STEPS)]
    else:
        with closing(task.complete(task.make(_GAMES), model.observation_space)) as env:
            raw: Any = getattr(env, "venv", env) if hasattr(env, "normalize_obs") else env
            raw.seed(0)
            batches, actions = [raw.reset()], batch_space(env.action_space, env.num_envs)
            batches += [raw.step(actions.sample())[0] for _ in range(_STEPS)]
    return [
        tree_map(lambda each: th.tensor(np.array(each)), dict(batch) if isinstance(batch, dict) else batch)
        for batch in batches
    ]
