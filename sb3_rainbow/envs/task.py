"""The task: all that it takes to make an env like the one that a model trains on."""

import dataclasses
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Self

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common import vec_env
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv

from sb3_rainbow.envs import normalising
from sb3_rainbow.envs.making import Wrap, as_vec_env, has_exact_vector_env, make_single_env, make_vector_env
from sb3_rainbow.saving import old_names

_MAX_SAVED_BYTES = 500_000
_PLAIN_FIELDS = ("id", "sb3_wrappers", "statistics", "problem")


@dataclass(frozen=True)
class Task:
    """From the inside out. :func:`~sb3_rainbow.envs.describing.task_of` reads one from an env.

    :param kwargs: for ``gymnasium.make``, the time limit included
    :param wrappers: each takes a single env and returns one
    :param attributes: numbers, switches and text that were set on the env after it was made
    :param vector_wrappers: as ``wrappers``, around the vector env
    :param sb3_wrappers: the name and keywords of each
    :param problem: why no env can be made
    """

    id: str | None
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: Sequence[Wrap] = ()
    spec: EnvSpec | None = None  # So that the id need not be registered.
    attributes: dict[str, Any] = field(default_factory=dict)
    is_vector_only: bool = False  # Its native vector env may differ from its single one.
    vector_wrappers: Sequence[Wrap] = ()
    vector_shape: tuple[int, AutoresetMode] | None = None  # The size and mode that the vector wrappers were made for.
    sb3_wrappers: Sequence[tuple[str, dict[str, Any]]] = ()
    statistics: normalising.Statistics = field(default_factory=dict)
    problem: str | None = None

    def changed(self, env_id: str | None = None, **kwargs: Any) -> Self:
        """The same task with other arguments, or with another env under the same SB3 wrappers."""
        if env_id not in (None, self.id):
            if self.wrappers or self.vector_wrappers:
                raise ValueError(f"The model was trained under wrappers that {env_id} lacks: pass it wrapped, as env=.")
            return type(self)(env_id, kwargs, sb3_wrappers=self.sb3_wrappers, statistics=self.statistics)
        attributes = {} if kwargs.keys() - {"render_mode"} else self.attributes  # They may follow from the arguments.
        return dataclasses.replace(self, kwargs=self.kwargs | kwargs, attributes=attributes)

    def make(self, num_envs: int) -> VecEnv:
        """A new env, of ``num_envs`` games unless the vector wrappers fix their number."""
        env = as_vec_env(self.make_vector(num_envs))
        for name, kwargs in self.sb3_wrappers:
            env = getattr(vec_env, name)(env, **kwargs)
        normalising.start_from(env, self.statistics)
        return env

    def make_vector(self, num_envs: int) -> VectorEnv:
        """As :meth:`make`, without the SB3 wrappers."""
        source, (num_envs, mode) = self._source(), self.vector_shape or (num_envs, AutoresetMode.SAME_STEP)
        if self.is_vector_only:
            env = gym.make_vec(source, num_envs, "vector_entry_point", **self.kwargs)
        else:
            env = make_vector_env(source, num_envs, self._single_wrappers(), mode, **self.kwargs)
        for wrap in self.vector_wrappers:
            env = wrap(env)
        return env

    def make_single(self) -> gym.Env:
        """One env, without the vector and SB3 wrappers."""
        return make_single_env(self._source(), self._single_wrappers(), **self.kwargs)

    def is_compiled(self) -> bool:
        """Whether a thousand games cost little more than one."""
        if self.is_vector_only or self._single_wrappers():
            return False
        with closing(self.make_single()) as probe:
            return has_exact_vector_env(probe)

    def _source(self) -> str | EnvSpec:
        if self.problem or self.id is None:
            raise ValueError(f"The model's env cannot be rebuilt, as {self.problem or 'it has no id'}: pass env=.")
        return self.spec or self.id

    def _single_wrappers(self) -> list[Wrap]:
        return [self._with_attributes, *self.wrappers] if self.attributes else list(self.wrappers)

    def _with_attributes(self, env: gym.Env) -> gym.Env:
        own = vars(env.unwrapped)
        if different := {
            name: each for name, each in self.attributes.items() if name in own and _differ(own[name], each)
        }:
            env.reset()  # Some may be flags of what the first reset builds. The next one clears those of an episode.
            own.update(different)
        return env

    def complete(self, env: VecEnv, observation_space: gym.Space | None) -> VecEnv:
        """``env`` with the normalising and transposing that it lacks, for a model that sees ``observation_space``."""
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
            rest = cloudpickle.dumps({name: each for name, each in vars(self).items() if name not in _PLAIN_FIELDS})
        except Exception as error:
            return values | {"problem": f"its arguments could not be saved ({error})"}
        return values | ({"rest": rest} if len(rest) <= _MAX_SAVED_BYTES else {"problem": "it was too large to save"})

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> Self:
        values = {name: saved[name] for name in _PLAIN_FIELDS}
        try:
            return cls(**values, **old_names.loads(saved["rest"]) if "rest" in saved else {})
        except Exception as error:
            values["problem"] = f"its code could not be loaded ({error})"
            return cls(**values)


def is_plain(value: Any) -> bool:
    return isinstance(value, bool | int | float | str)


def _differ(own: Any, saved: Any) -> bool:
    return (own is None or is_plain(own)) and own != saved


def _is_transposed(space: gym.Space, wanted: gym.Space) -> bool:
    if isinstance(space, gym.spaces.Dict) and isinstance(wanted, gym.spaces.Dict):
        return any(_is_transposed(part, wanted[key]) for key, part in space.items() if key in wanted.spaces)
    shape = space.shape or ()
    return is_image_space(space) and shape != wanted.shape == (shape[2], *shape[:2])
