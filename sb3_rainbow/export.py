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

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize
from torch import nn

from sb3_rainbow.common import files, generators
from sb3_rainbow.common.trees import map_arrays
from sb3_rainbow.envs.masks import MaskReader
from sb3_rainbow.policies.exploration import uniform_actions
from sb3_rainbow.policies.risk import Neutral
from sb3_rainbow.rainbow import RainbowDQN

_GAMES = 5
_STEPS = 8
_RELATIVE_TOLERANCE = 1e-3  # As a share of the largest value.
_ABSOLUTE_TOLERANCE = 1e-5


class _Normalise(nn.Module):
    """``VecNormalize.normalize_obs`` for one array."""

    def __init__(self, normaliser: VecNormalize, statistics: RunningMeanStd) -> None:
        super().__init__()
        self.mean = nn.Buffer(th.tensor(statistics.mean, dtype=th.float32))
        self.deviation = nn.Buffer(th.tensor(np.sqrt(statistics.var + normaliser.epsilon), dtype=th.float32))
        self.limit = float(normaliser.clip_obs)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return ((observations.float() - self.mean) / self.deviation).clamp(-self.limit, self.limit)


class _Values(nn.Module):
    """A copy of the policy on the CPU, behind the model's VecNormalize. It gives Q-values, and then any preferences."""

    def __init__(self, model: RainbowDQN) -> None:
        super().__init__()
        self.policy = copy.deepcopy(model.policy).cpu()
        self.has_risk = self.policy.risk not in (None, Neutral())
        normaliser = _normaliser_of(model)
        statistics: Any = {} if normaliser is None else normaliser.obs_rms
        statistics = statistics if isinstance(statistics, dict) else {None: statistics}
        self.normalised_keys = list(statistics)
        self.normalisers = nn.ModuleList(_Normalise(normaliser, each) for each in statistics.values() if normaliser)
        self.eval()

    def forward(self, observations: Any) -> tuple[th.Tensor, ...]:
        for key, normalise in zip(self.normalised_keys, self.normalisers, strict=True):
            if key is None:
                observations = normalise(observations)
            else:
                observations = observations | {key: normalise(observations[key])}
        policy = self.policy
        outputs = policy.play(observations)
        q_values = policy.playing_head.mean(outputs)
        return (q_values, policy.preferences(outputs, policy.playing_head)) if self.has_risk else (q_values,)


class GreedyPolicy(nn.Module):
    """A batch of observations to the actions of ``model.predict(..., deterministic=True)``, for torch's exporters.

    It is a copy on the CPU. It holds the model's risk and its VecNormalize, and knows of no action masks.
    """

    def __init__(self, model: RainbowDQN) -> None:
        super().__init__()
        self.values = _Values(model)
        self.first_action = int(model.action_space.start)
        self.eval()

    def forward(self, observations: Any) -> th.Tensor:
        return self.values(observations)[-1].argmax(dim=1) + self.first_action


def export_onnx(model: RainbowDQN, path: str | os.PathLike[str]) -> None:
    """Write the network that plays, with no noise, as a graph from a batch of "observations" to their "q_values".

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
        module = _Values(model)
        batches = _raw_observations(model)
    example = map_arrays(th.tensor, batches[0])
    names = list(example) if isinstance(example, dict) else ["observations"]
    with _quiet_exporter():
        program: Any = th.onnx.export(
            module,
            kwargs={"observations": example},  # Among args, a Dict would be taken for keyword arguments.
            input_names=names,
            output_names=["q_values", "preferences"] if module.has_risk else ["q_values"],
            dynamic_shapes={"observations": map_arrays(lambda _: {0: "batch"}, example)},
            verbose=False,
        )
    if statistics := model.task.statistics:
        program.model.metadata_props["statistics"] = json.dumps(statistics, default=np.ndarray.tolist)
    graph = program.model_proto.SerializeToString()

    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    normaliser = _normaliser_of(model)
    one_row = map_arrays(lambda part: part[:1], batches[0])
    for batch in (*batches, one_row):
        outputs = session.run(None, batch if isinstance(batch, dict) else {"observations": batch})
        if not _agrees_with(model, batch if normaliser is None else normaliser.normalize_obs(batch), outputs):
            raise ValueError(f"{path} was not written, as its graph gives other values or actions than the model does.")
    with files.atomic_write(Path(path)) as file:
        file.write(graph)


def _agrees_with(model: RainbowDQN, observations: Any, outputs: list[np.ndarray]) -> bool:
    """Whether a graph's outputs are the model's own Q-values, and rank first the actions that it plays."""
    q_values = model.q_values(observations)
    if outputs[0].shape != q_values.shape:
        return False
    tolerance = _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * np.abs(q_values).max()
    actions, _ = model.predict(observations, deterministic=True, action_masks=np.ones(q_values.shape, bool))
    preferences = outputs[-1]
    of_played = preferences[np.arange(len(actions)), actions - model.action_space.start]
    has_same_values = np.abs(outputs[0] - q_values).max() <= tolerance
    has_same_actions = (preferences.max(axis=1) - of_played).max() <= tolerance  # Near ties may fall either way.
    return bool(has_same_values and has_same_actions)


def _normaliser_of(model: RainbowDQN) -> VecNormalize | None:
    """The VecNormalize that the model's observations pass through: the live one, or one with the saved statistics."""
    normaliser = model.get_vec_normalize_env()
    if normaliser is None:
        spaces_alone: gym.Env = gym.Env()
        spaces_alone.observation_space = copy.deepcopy(model.observation_space)
        spaces_alone.action_space = model.action_space
        normaliser = unwrap_vec_normalize(model.task.complete(DummyVecEnv([lambda: spaces_alone]), None))
    return normaliser if normaliser is not None and normaliser.norm_obs else None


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


def _raw_observations(model: RainbowDQN) -> list[Any]:
    """Batches from random play, before any VecNormalize; or from the space, if the env cannot be made."""
    task = model.task
    if task.refusal:
        normaliser = _normaliser_of(model)
        space = model.observation_space if normaliser is None else normaliser.venv.observation_space
        batches = [batch_space(space, _GAMES).sample() for _ in range(_STEPS)]
    else:
        with closing(task.complete(task.make(_GAMES), model.observation_space)) as env:
            normaliser = unwrap_vec_normalize(env)
            raw = env if normaliser is None or not normaliser.norm_obs else normaliser.venv
            batches = _random_play(raw, model.hyperparameters.use_masking)
    # With two rows or more, since the exporter would take a batch of one for a fixed size.
    return [map_arrays(lambda part: np.concatenate([part, part]), batch) for batch in batches]


def _random_play(env: VecEnv, use_masking: bool) -> list[Any]:
    space: Any = env.action_space
    reader = MaskReader(env) if use_masking else None
    env.seed(0)
    batches = [env.reset()]
    allowed = np.ones((env.num_envs, space.n), bool) if reader is None else reader.current(batches[0])
    for _ in range(_STEPS):
        actions = uniform_actions(allowed) + space.start
        observations, _, dones, infos = env.step(actions)
        batches.append(observations)
        if reader is not None:
            allowed = reader.current(observations, dones, infos)
    return batches
