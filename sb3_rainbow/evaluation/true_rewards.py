"""A view of an env in which rewards are the game's own, neither clipped nor normalised, and statistics stay frozen.

The view plays the env's own games. It holds shallow copies of the wrappers that it must change, so the env keeps its.
"""

from typing import Any

import gymnasium as gym
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper, VecMonitor

from sb3_rainbow.envs import GymnasiumVecEnv, innermost, normalising
from sb3_rainbow.envs.copying import MONITORS
from sb3_rainbow.envs.layers import all_layers, has_attr, is_atari_vector_env, shallow_copy, single_env_wrappers
from sb3_rainbow.envs.making import as_vec_env

_RESCALERS = (
    *(wrappers.ClipReward, wrappers.NormalizeReward, ClipRewardEnv),
    *(wrappers.vector.ClipReward, wrappers.vector.NormalizeReward),
)
_WHOLE_ATARI_GAMES: dict[str, Any] = {"reward_clipping": False, "episodic_life": False, "life_loss_info": False}


def with_true_rewards(env: VecEnv, statistics: normalising.Statistics) -> VecEnv:
    """:param statistics: for the env's normalisers, which keep their own if there are none"""
    if isinstance(innermost(env), SubprocVecEnv | AsyncVectorEnv):
        for names in single_env_wrappers(env):
            _require_a_true_score_from_worker(names)
        if has_attr(env, "terminal_on_life_loss") and any(env.get_attr("terminal_on_life_loss")):
            raise ValueError("The env's workers end a game at the first life: pass env= one without that setting.")
    frozen = {
        id(layer): normalising.frozen_copy(layer, prefix, statistics) for prefix, layer in normalising.normalisers(env)
    }
    return _view_of(env, frozen)


def _view_of(layer: Any, frozen: dict[int, Any]) -> Any:
    """``layer`` itself, if nothing in it has to change."""
    if isinstance(layer, DummyVecEnv | SyncVectorEnv):
        envs = [_view_of(env, frozen) for env in layer.envs]
        return layer if envs == layer.envs else shallow_copy(layer, envs=envs)
    if isinstance(layer, GymnasiumVecEnv):
        inner = _view_of(layer.env, frozen)
        return layer if inner is layer.env else as_vec_env(inner)
    if is_atari_vector_env(layer):
        return _with_whole_atari_games(layer)
    if not isinstance(layer, gym.Wrapper | VectorWrapper | VecEnvWrapper):
        return layer

    link = "venv" if isinstance(layer, VecEnvWrapper) else "env"
    inner = _view_of(getattr(layer, link), frozen)
    if isinstance(layer, _RESCALERS):
        return inner
    if isinstance(layer, (*MONITORS, VecMonitor)) and _has_monitor(inner):  # It would overwrite that one's report.
        return inner
    if isinstance(layer, EpisodicLifeEnv) and not _has_monitor(inner):  # Only a monitor under it sees whole games.
        inner = Monitor(inner)
    if isinstance(layer, wrappers.AtariPreprocessing) and layer.terminal_on_life_loss:
        return shallow_copy(layer, env=inner, terminal_on_life_loss=False)
    layer = frozen.get(id(layer), layer)
    return layer if inner is getattr(layer, link) else shallow_copy(layer, **{link: inner})


def _has_monitor(env: Any) -> bool:
    if isinstance(env, VecEnv) and has_attr(env, "episode_lengths"):
        return True
    return any(isinstance(layer, MONITORS) for layer in all_layers(env))


def _with_whole_atari_games(env: Any) -> Any:
    """ale-py's vector env clips rewards unless told not to, and shows its arguments only in its spec."""
    if env.spec is None:
        raise ValueError("This AtariVectorEnv may clip its rewards: pass env= one from gymnasium.make_vec.")
    return gym.make_vec(env.spec, **_WHOLE_ATARI_GAMES)


def _require_a_true_score_from_worker(names: list[str]) -> None:
    """Wrappers in another process cannot be left out or frozen. :param names: a worker's layers, outermost first"""
    monitors = [index for index, name in enumerate(names) if name in ("Monitor", "RecordEpisodeStatistics")]
    unseen_by_monitor = names[monitors[0] :] if monitors else names
    spoilers = {kind.__name__ for kind in (*_RESCALERS, EpisodicLifeEnv)}.intersection(unseen_by_monitor)
    if "NormalizeObservation" in names:
        spoilers.add("NormalizeObservation")
    if spoilers:
        raise ValueError(
            f"The env's workers hold {', '.join(sorted(spoilers))}, which would distort the scores: "
            "pass env= one whose games run in this process."
        )
