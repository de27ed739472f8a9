"""Lets any SB3 algorithm drive a Gymnasium ``VectorEnv``."""

import copy
import time
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_rainbow.envs import snakes
from sb3_rainbow.envs.infos import Infos, split_info
from sb3_rainbow.envs.layers import autoreset_mode_of, shallow_copy, vector_layers
from sb3_rainbow.envs.partial_reset import honours_reset_mask, reset_games


def _row(observations: Any, game: int) -> Any:
    """A copy of one game's observation."""
    if isinstance(observations, dict):
        return {key: _row(value, game) for key, value in observations.items()}
    if isinstance(observations, tuple):
        return tuple(_row(value, game) for value in observations)
    return observations[game].copy()


def _single_envs_have_monitors(env: VectorEnv) -> bool:
    """Such a monitor knows which episodes are whole games, so it alone gives ``info["episode"]``."""
    base = env.unwrapped
    return isinstance(base, SyncVectorEnv | AsyncVectorEnv) and all(base.call("has_wrapper_attr", "episode_lengths"))


class GymnasiumVecEnv(VecEnv):
    """An SB3 ``VecEnv`` over a Gymnasium ``VectorEnv`` in any autoreset mode.

    Every step is a real transition, and finished episodes get ``Monitor``'s ``info["episode"]``, unless a wrapper of
    the env's gives that itself.

    :param allow_idle_steps: accept a next-step env that cannot reset single games. The steps that it
        spends on resets are then marked in ``idle``, and the caller must drop them. RainbowDQN and
        ``evaluate`` do; SB3's own algorithms would train on them.
    :param lazy_infos: make each game's info only when it is read, in a sequence that is not a plain list
    """

    def __init__(self, env: VectorEnv, allow_idle_steps: bool = False, lazy_infos: bool = False) -> None:
        if not isinstance(env, VectorEnv):
            raise TypeError(f"Expected a Gymnasium VectorEnv, such as gym.make_vec gives, but got {env!r}.")
        self.env = env
        self._mode = autoreset_mode_of(env)
        self._lazy_infos = lazy_infos
        self._adds_statistics = not _single_envs_have_monitors(env)
        self.has_idle_steps = self._mode is AutoresetMode.NEXT_STEP and not honours_reset_mask(env)
        if self.has_idle_steps and not allow_idle_steps:
            raise ValueError(
                f"{env} spends a step on each reset and cannot reset single games, so those steps would be "
                "trained on. Make it with autoreset_mode='SameStep' or vectorization_mode='sync', or pass it "
                "straight to RainbowDQN."
            )
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        self.metadata = {**env.metadata, **self.metadata}
        self._games = np.arange(self.num_envs)
        self._start_time = time.time()
        self._forget_episodes()

    def _forget_episodes(self) -> None:
        self._returns = np.zeros(self.num_envs)
        self._lengths = np.zeros(self.num_envs, np.int64)
        self.idle = np.zeros(self.num_envs, bool)
        self._will_idle = np.zeros(self.num_envs, bool)

    def reset(self) -> VecEnvObs:
        if any(options != self._options[0] for options in self._options):
            raise ValueError("A VectorEnv takes one options dict for all games: pass set_options a dict.")
        # SB3 seeds game i with seed + i, which is also what Gymnasium does with one int.
        observations, info = self.env.reset(seed=self._seeds[0], options=self._options[0] or None)
        self.reset_infos = split_info(info, self._games)
        self._reset_seeds()
        self._reset_options()
        self._forget_episodes()
        return self._owned(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self, with_final_masks: bool = False) -> VecEnvStepReturn:
        """:param with_final_masks: a game that times out gets ``info["action_mask"]``, unless the env has reset it"""
        env = self.env
        mode = self._mode
        if snakes.steps_natively(env) and not with_final_masks:
            # The same games, restarted within the step. Resetting them afterwards would encode every board twice.
            mode = AutoresetMode.SAME_STEP
            env = shallow_copy(env, autoreset_mode=mode)
        observations, rewards, terminated, truncated, info = env.step(self._actions)
        dones = np.logical_or(terminated, truncated)
        timed_out = np.logical_and(truncated, np.logical_not(terminated))
        self._count_step(rewards, dones)
        rewards = np.array(rewards, np.float32)
        infos: Any = Infos(info | {"TimeLimit.truncated": timed_out}, self.num_envs)
        ended = dones.nonzero()[0]
        if len(ended):
            if mode is AutoresetMode.SAME_STEP:
                endings = self._endings_in_info(info, ended)
            else:
                endings = self._endings_in_observations(observations, info, ended)
                if with_final_masks and timed_out.any():
                    masks = self.env_method("action_masks", indices=ended.tolist())
                    for ending, mask in zip(endings, masks, strict=True):
                        ending["action_mask"] = np.array(mask)
                if not self.has_idle_steps:
                    observations, reset_info = reset_games(self.env, dones.copy())
                    self._note_resets(reset_info, ended)
            self._add_totals(endings, ended, timed_out)
            infos.replace(ended, endings)
        return self._owned(observations), rewards, dones, infos if self._lazy_infos else infos.data

    def _count_step(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        if self.has_idle_steps:
            self.idle = self._will_idle
            self._will_idle = dones.copy()
            self._returns += rewards * ~self.idle
            self._lengths += ~self.idle
        else:
            self._returns += rewards
            self._lengths += 1

    def _endings_in_info(self, info: dict[str, Any], ended: np.ndarray) -> list[dict[str, Any]]:
        """The infos of the games that ended, from an env that has already reset them."""
        endings = split_info(info.get("final_info", {}), ended)
        self._note_resets(info, ended)
        for game, ending in zip(ended.tolist(), endings, strict=True):
            ending["terminal_observation"] = info["final_obs"][game]
            if "episode" in self.reset_infos[game]:  # A vector wrapper reports it beside the new episode's info.
                ending["episode"] = self.reset_infos[game].pop("episode")
        return endings

    def _endings_in_observations(
        self, observations: Any, info: dict[str, Any], ended: np.ndarray
    ) -> list[dict[str, Any]]:
        """The infos of the games that ended, from an env that still shows them."""
        endings = split_info(info, ended)
        for game, ending in zip(ended.tolist(), endings, strict=True):
            ending["terminal_observation"] = _row(observations, game)
        return endings

    def _note_resets(self, info: dict[str, Any], games: np.ndarray) -> None:
        for game, own in zip(games.tolist(), split_info(info, games), strict=True):
            self.reset_infos[game] = own

    def _add_totals(self, endings: list[dict[str, Any]], ended: np.ndarray, timed_out: np.ndarray) -> None:
        elapsed = round(time.time() - self._start_time, 6)
        columns = self._returns[ended].tolist(), self._lengths[ended].tolist(), timed_out[ended].tolist()
        for ending, total, length, is_timeout in zip(endings, *columns, strict=True):
            ending["TimeLimit.truncated"] = is_timeout
            if self._adds_statistics and "episode" not in ending:
                ending["episode"] = {"r": total, "l": length, "t": elapsed}
        self._returns[ended] = 0
        self._lengths[ended] = 0

    def _owned(self, observations: Any) -> Any:
        # SB3 holds on to observations, and some envs write the next ones into the same array.
        return observations if getattr(self.env, "fresh_observations", False) else copy.deepcopy(observations)

    def close(self) -> None:
        self.env.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        frames: Any = self.env.render()
        return list(frames or [None] * self.num_envs)

    def _owner(self, name: str) -> VectorEnv | None:
        """The outermost layer that has this attribute. None leaves it to the single envs inside."""
        for layer in vector_layers(self.env):
            if hasattr(layer, name):
                return layer
        if isinstance(self.env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
            return None
        raise AttributeError(f"{self.env} has no attribute {name!r}.")

    def _pick(self, values: Sequence[Any], indices: VecEnvIndices) -> list[Any]:
        return [values[game] for game in self._get_indices(indices)]

    def _require_all(self, indices: VecEnvIndices, name: str) -> None:
        if sorted(self._get_indices(indices)) != list(range(self.num_envs)):
            raise ValueError(f"{name!r} acts on the whole VectorEnv, so it cannot take indices={indices!r}.")

    def has_attr(self, attr_name: str) -> bool:
        try:
            owner = self._owner(attr_name)
        except AttributeError:
            return False
        base: Any = self.env.unwrapped
        return owner is not None or all(base.call("has_wrapper_attr", attr_name))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        owner = self._owner(attr_name)
        base: Any = self.env.unwrapped
        if owner is not None:
            return self._pick([getattr(owner, attr_name)] * self.num_envs, indices)
        if not self.has_attr(attr_name):  # Asking a worker for a missing attribute would kill it.
            raise AttributeError(f"{self.env} has no attribute {attr_name!r}.")
        return self._pick(base.call("get_wrapper_attr", attr_name), indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        owner = self._owner(attr_name)
        base: Any = self.env.unwrapped
        if owner is not None:
            self._require_all(indices, attr_name)
            setattr(owner, attr_name, value)
            return
        values = self.get_attr(attr_name) if indices is not None else [value] * self.num_envs
        for game in self._get_indices(indices):
            values[game] = value
        base.set_attr(attr_name, values)

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        """Call a method once on the whole env. A result with a row per game is shared out."""
        if method_name != "action_masks":  # Which changes nothing, so the other games do not mind.
            self._require_all(indices, method_name)
        owner = self._owner(method_name)
        base: Any = self.env.unwrapped
        if owner is None:
            result = base.call(method_name, *method_args, **method_kwargs)
        else:
            result = getattr(owner, method_name)(*method_args, **method_kwargs)
        has_rows = isinstance(result, list | tuple) or (isinstance(result, np.ndarray) and result.ndim > 0)
        return self._pick(result if has_rows and len(result) == self.num_envs else [result] * self.num_envs, indices)

    def env_is_wrapped(self, wrapper_class: type[gymnasium.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        wrapped = wrapper_class is Monitor or any(isinstance(layer, wrapper_class) for layer in vector_layers(self.env))
        return self._pick([wrapped] * self.num_envs, indices)
