"""Making a vector env from an id, and remembering how one was made."""

from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_rainbow.vec_env import GymnasiumVecEnv

_NOT_PART_OF_THE_TASK = (
    *("num_envs", "vectorization_mode", "vector_kwargs", "wrappers", "autoreset_mode"),
    *("render_mode", "render_games", "disable_env_checker"),
)


def make_single_env(env_id: str, **kwargs: Any) -> gym.Env:
    """``gym.make``, with the observations flattened where SB3 cannot read them (tuples, nested dicts)."""
    env = gym.make(env_id, **kwargs)
    space = env.observation_space
    parts = space.spaces.values() if isinstance(space, spaces.Dict) else [space]
    if any(isinstance(part, spaces.Tuple | spaces.Dict) for part in parts):
        return gym.wrappers.FlattenObservation(env)
    return env


def names_its_outcomes(env: Any) -> bool:
    """Whether the env reports ``info["score"]`` and an ``info["outcome"]`` that its metadata names."""
    return "outcomes" in env.metadata


def make_vector_env(env_id: str, num_envs: int, **kwargs: Any) -> VectorEnv:
    """A vector env whose game ``i`` follows seed ``s + i``, which many native vector envs do not promise."""
    with make_single_env(env_id, **kwargs) as probe:
        is_native = names_its_outcomes(probe) and probe.spec is not None and probe.spec.vector_entry_point
    if is_native:
        return gym.make_vec(env_id, num_envs, autoreset_mode=AutoresetMode.SAME_STEP, **kwargs)
    makers = [lambda: make_single_env(env_id, **kwargs)] * num_envs
    return gym.vector.SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP)


def innermost(env: Any) -> Any:
    """What lies under every wrapper and adapter, SB3's and Gymnasium's."""
    base = getattr(env, "unwrapped", env)
    if isinstance(base, GymnasiumVecEnv):
        return base.env.unwrapped
    return base.envs[0].unwrapped if isinstance(base, DummyVecEnv) else base


def recipe_of(env: VecEnv) -> dict[str, Any] | None:
    """The id and arguments that make this env's task again, if it came from the registry."""
    spec = getattr(innermost(env), "spec", None)
    if spec is None:
        return None
    kwargs = {name: value for name, value in spec.kwargs.items() if name not in _NOT_PART_OF_THE_TASK}
    return {"id": spec.id, "kwargs": kwargs}
