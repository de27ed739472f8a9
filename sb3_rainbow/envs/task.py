"""The task: what it takes to make the env that a model is scored on."""

import dataclasses
import math
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorObservationWrapper
from stable_baselines3.common import vec_env
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_rainbow.common import files, generators
from sb3_rainbow.envs import normalising, pickling, specs
from sb3_rainbow.envs.layers import single_layers
from sb3_rainbow.envs.making import Wrap, as_vec_env, make_single_env, make_vector_env
from sb3_rainbow.envs.tuples import without_tuples

_MAX_SAVED_BYTES_PER_ENV = 2**20
_MAX_SAVED_BYTES = 2**25
_PLAIN_FIELDS = ("id", "sb3_wrappers", "statistics", "problem")
_MIN_COMPARISONS = 16  # A constructor that draws its task could match the copy once by chance.


@dataclass(frozen=True)
class Task:
    """An env from the inside out: an id with its arguments, or copies of a live env, and then the wrappers.

    :func:`~sb3_rainbow.envs.task_of` gives a live env's.

    :param id: Gymnasium's. Beside copies, it only names them.
    :param kwargs: for ``gymnasium.make``, the time limit included
    :param wrappers: each takes a single env and returns one
    :param spec: so that the id need not be registered
    :param is_vector_only: play the id's native vector env, which differs from its single one
    :param vector_wrappers: as ``wrappers``, around the vector env
    :param sb3_wrappers: the name and keywords of each
    :param statistics: those of the env's normalisers
    :param problem: why no env can be made
    :param copies: for each training env, what makes a copy of it
    :param vector_copy: what makes a copy of the whole vector env, where its games cannot be taken apart
    :param copies_have_wrappers: whether they hold any but a time limit, which another env would lack
    :param stated_id: the id that the model was given for an env, which serves where the copies cannot
    """

    id: str | None
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: Sequence[Wrap] = ()
    spec: EnvSpec | None = None
    is_vector_only: bool = False
    vector_wrappers: Sequence[Wrap] = ()
    sb3_wrappers: Sequence[tuple[str, dict[str, Any]]] = ()
    statistics: normalising.Statistics = field(default_factory=dict)
    problem: str | None = None
    copies: Sequence[Callable[[], gym.Env]] = ()
    vector_copy: Callable[[], VectorEnv] | None = None
    copies_have_wrappers: bool = False
    stated_id: str | None = None

    @property
    def is_copied(self) -> bool:
        return bool(self.copies or self.vector_copy)

    @property
    def refusal(self) -> str | None:
        """Why no env can be made, if none can."""
        return self.problem or (None if self.id or self.is_copied else "it has no id")

    def changed(self, env_id: str | None = None, **kwargs: Any) -> Self:
        """The same task with other arguments, or with another env under the same SB3 wrappers."""
        if env_id not in (None, self.id):
            if self.wrappers or self.vector_wrappers or self.copies_have_wrappers:
                raise ValueError(f"The model was trained under wrappers that {env_id} lacks: pass it wrapped, as env=.")
            return self._around(env_id, kwargs)
        if not kwargs:
            return self
        task = self.by_id()
        task._require_an_env()
        return dataclasses.replace(task, kwargs=task.kwargs | kwargs)

    def by_id(self) -> Self:
        """The task as an id with arguments, if those are shown to give the copies' games. If not, it has a problem."""
        if not self.is_copied:
            return self
        with generators.restored():
            found = [_id_and_arguments(copy) for copy in self._copies_to_compare()]
        if found and found[0] and all(data_equivalence(each, found[0], exact=True) for each in found):
            spec, kwargs = found[0]
            return dataclasses.replace(self._around(spec.id, kwargs), spec=spec)
        if self.stated_id:
            return self._around(self.stated_id, {})
        return dataclasses.replace(self._around(self.id, {}), problem="an id and arguments do not describe it in full")

    def _copies_to_compare(self) -> list[Callable[[], gym.Env]]:
        if self.copies_have_wrappers or not self.copies:
            return []
        return list(self.copies) * math.ceil(_MIN_COMPARISONS / len(self.copies))

    def _around(self, env_id: str | None, kwargs: dict[str, Any]) -> Self:
        return type(self)(env_id, kwargs, sb3_wrappers=self.sb3_wrappers, statistics=self.statistics)

    def make(self, num_envs: int) -> VecEnv:
        """A new env of ``num_envs`` games. A copy of a whole vector env keeps its own number."""
        if self.copies and not self.vector_wrappers:  # Unlike Gymnasium's, it takes envs of unequal spaces.
            env: VecEnv = DummyVecEnv(self._copy_makers(num_envs))
        else:
            env = as_vec_env(self.make_vector(num_envs))
        for name, kwargs in self.sb3_wrappers:
            env = getattr(vec_env, name)(env, **kwargs)
        normalising.start_from(env, self.statistics)
        return env

    def make_vector(self, num_envs: int) -> VectorEnv:
        """As :meth:`make`, without the SB3 wrappers."""
        self._require_an_env()
        mode = AutoresetMode.NEXT_STEP if self._wraps_observations() else AutoresetMode.SAME_STEP
        if self.vector_copy:
            env = self.vector_copy()
        elif self.copies:
            env = SyncVectorEnv(self._copy_makers(num_envs), autoreset_mode=mode)
        elif self.is_vector_only:
            env = gym.make_vec(self._source, num_envs, "vector_entry_point", **self.kwargs)
        else:
            env = make_vector_env(self._source, num_envs, self.wrappers, mode, **self.kwargs)
        for wrap in self.vector_wrappers:
            env = wrap(env)
        return env

    def _wraps_observations(self) -> bool:
        """Gymnasium's vector observation wrappers refuse an env in same-step mode."""
        kinds = [getattr(wrap, "func", wrap) for wrap in self.vector_wrappers]
        return any(isinstance(kind, type) and issubclass(kind, VectorObservationWrapper) for kind in kinds)

    def _copy_makers(self, num_envs: int) -> list[Callable[[], gym.Env]]:
        """For each training env in turn, or for a fair sample of them if ``num_envs`` is smaller."""
        count = len(self.copies)
        if num_envs < count:
            indices = np.random.default_rng(0).choice(count, num_envs, replace=False)
        else:
            indices = np.arange(num_envs) % count
        return [partial(self.make_single, index) for index in indices.tolist()]

    def make_single(self, index: int = 0) -> gym.Env:
        """One env, without the vector and SB3 wrappers. Of copies, it is that of training env ``index``."""
        self._require_an_env()
        if self.vector_copy:
            raise ValueError("The model's env is a vector env that cannot be taken apart into single games.")
        if not self.copies:
            return make_single_env(self._source, self.wrappers, **self.kwargs)
        env = self.copies[index]()
        for wrap in self.wrappers:
            env = wrap(env)
        return env

    @property
    def _source(self) -> Any:
        return self.spec or self.id

    def _require_an_env(self) -> None:
        if self.refusal:
            raise ValueError(f"The model's env cannot be rebuilt, as {self.refusal}: pass env=.")

    def complete(self, env: VecEnv, observation_space: gym.Space | None) -> VecEnv:
        """``env`` with the flattening, normalising and transposing that it lacks.

        :param observation_space: what the model sees
        """
        if not isinstance(observation_space, gym.spaces.Tuple):
            env = without_tuples(env)
        for name, kwargs in [*self.sb3_wrappers, ("VecTransposeImage", {})]:
            if name == "VecTransposeImage":
                is_needed = observation_space is not None and _is_transposed(env.observation_space, observation_space)
            else:
                is_needed = name == "VecNormalize" and vec_env.unwrap_vec_normalize(env) is None
            if is_needed:
                env = getattr(vec_env, name)(env, **kwargs)
                normalising.start_from(env, self.statistics)
        return env

    def saved(self) -> dict[str, Any]:
        """Plain values and bytes. What cannot be pickled, or is large, is left out and named as the problem."""
        values = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        try:
            pickled = pickling.dumps({name: each for name, each in vars(self).items() if name not in values}, [])
            limit = min(_MAX_SAVED_BYTES_PER_ENV * max(1, len(self.copies)), _MAX_SAVED_BYTES)
            compressed = _compressed(pickled, limit)
        except Exception as error:
            if self.stated_id:
                return self._around(self.stated_id, {}).saved()
            return values | {"problem": f"it could not be saved ({error})"}
        # Compressing hides bytecode from a file's reader, which must not run another Python's.
        mark = files.BYTECODE if files.BYTECODE in pickled else b""
        return values | {"compressed": compressed, "mark": mark}

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> Self:
        values = {name: saved[name] for name in _PLAIN_FIELDS}
        if saved["problem"]:
            return cls(**values)
        try:
            return cls(**values, **pickling.loads(zlib.decompress(saved["compressed"]), []))
        except Exception as error:
            values["problem"] = f"its code could not be loaded ({error})"
            return cls(**values)


def _compressed(content: bytes, limit: int) -> bytes:
    """It gives up as soon as the result is too large, since an env may hold a whole data set."""
    compressor = zlib.compressobj(1)
    result = b""
    for start in range(0, len(content), limit):
        result += compressor.compress(content[start : start + limit])
        if len(result) > limit:
            raise ValueError(f"it takes over {limit:,} bytes")
    return result + compressor.flush()


def _id_and_arguments(copy: Callable[[], gym.Env]) -> tuple[EnvSpec, dict[str, Any]] | None:
    with closing(copy()) as env:
        limit = specs.time_limit_of(single_layers(env))
        spec = env.unwrapped.spec
        if spec is None or limit is None or not specs.is_as_made(env.unwrapped):
            return None
    return dataclasses.replace(spec, kwargs={}), specs.keywords_of(spec) | {"max_episode_steps": limit}


def _is_transposed(space: gym.Space, wanted: gym.Space) -> bool:
    if isinstance(space, gym.spaces.Dict) and isinstance(wanted, gym.spaces.Dict):
        return any(_is_transposed(part, wanted[key]) for key, part in space.items() if key in wanted.spaces)
    if not is_image_space(space):
        return False
    height, width, channels = space.shape or ()
    return space.shape != wanted.shape and wanted.shape == (channels, height, width)
