"""Many games of Snake as a native Gymnasium ``VectorEnv``."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from snake_gym.batch import GameBatch
from snake_gym.checks import one_of, switch, whole_number
from snake_gym.config import MAX_COUNT, Size, SnakeConfig
from snake_gym.env import METADATA
from snake_gym.snapshots import Snapshot
from snake_gym.viewer import Viewer


class SnakeVectorEnv(VectorEnv):
    """``num_envs`` games under the rules of :class:`~snake_gym.env.SnakeEnv`, stepped in compiled code.

    Game ``i`` after ``reset(seed=s)`` is the single env after ``reset(seed=s + i)``. Observations are uint8, of
    shape (num_envs, 7, height, width) by default. Actions, rewards and flags have shape (num_envs,).

    :param autoreset_mode: a Gymnasium ``AutoresetMode``, or its value such as "SameStep"
    :param copy: off: observations are one read-only array, which each step and reset updates in place
    :param max_episode_steps: acts as Gymnasium's ``TimeLimit``; None or -1 for no limit
    :param render_games: the games that ``render()`` draws; by default all
    :param disable_env_checker: has no effect; ``gymnasium.make_vec`` passes it on
    :param arguments: the fields of :class:`~snake_gym.config.SnakeConfig`
    """

    metadata = {**METADATA, "autoreset_mode": AutoresetMode.NEXT_STEP, "partial_reset": True}  # noqa: RUF012
    fresh_observations = True  # Callers may keep the arrays without copying them.

    def __init__(
        self,
        num_envs: int = 1,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        copy: bool = True,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        render_games: Sequence[int] | None = None,
        disable_env_checker: bool | None = None,
        **arguments: Any,
    ) -> None:
        self.num_envs = whole_number("num_envs", num_envs, 1)
        if not isinstance(autoreset_mode, AutoresetMode):
            one_of("autoreset_mode", autoreset_mode, [mode.value for mode in AutoresetMode])
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {**self.metadata, "autoreset_mode": self.autoreset_mode}
        unlimited = max_episode_steps in (None, -1)
        limit = 0 if unlimited else whole_number("max_episode_steps", max_episode_steps, 1, MAX_COUNT)
        self.fresh_observations = switch("copy", copy)
        self.batch = GameBatch(self.num_envs, SnakeConfig.from_arguments(arguments), limit, copy)
        self.single_observation_space = self.batch.observation_space
        self.single_action_space = self.batch.action_space
        self.action_space = batch_space(self.single_action_space, self.num_envs)

        self.render_games: Sequence[int] = range(self.num_envs)
        if render_games is not None:
            if np.ndim(render_games) != 1 or not len(render_games):
                raise ValueError(f"render_games={render_games!r} is not allowed: list some games, such as [0].")
            self.render_games = [whole_number("render_games", i, 0, self.num_envs - 1) for i in render_games]
        self.render_mode = render_mode
        self._viewer = Viewer(render_mode)

    @cached_property
    def observation_space(self) -> Space:  # type: ignore[override]
        # On demand, since its bounds take four times the memory of a batch.
        return batch_space(self.single_observation_space, self.num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start games anew.

        :param options: "reset_mask" picks the games. "body" and "food" give them all one start position,
            or "positions" lists one for each game, with None for a random start.
        """
        options = dict(options or {})  # A copy: wrappers read the mask after this call.
        chosen = np.array(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if chosen.shape != (self.num_envs,) or chosen.dtype != bool:
            raise ValueError(
                f"options['reset_mask'] must be a bool array of shape ({self.num_envs},), "
                f"not {chosen.dtype} of shape {chosen.shape}."
            )
        self.batch.reset(seed, options, chosen)
        if seed is not None and np.isscalar(seed):
            super().reset(seed=int(seed))
        return self._observe(), self._info(chosen)

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        actions = np.asarray(actions)
        if actions.shape != (self.num_envs,):
            raise ValueError(f"Got actions of shape {actions.shape}: pass one per game, in shape ({self.num_envs},).")
        if self.autoreset_mode is not AutoresetMode.NEXT_STEP and self.batch.games.snakes["over"].any():
            over = np.flatnonzero(self.batch.games.snakes["over"])
            raise ResetNeeded(f"Games {over[:8].tolist()} are over: call reset(options={{'reset_mask': ...}}) first.")
        rewards, terminated, truncated, scores, outcomes = self.batch.step(actions)
        everyone = np.ones(self.num_envs, bool)
        info = {"score": scores, "_score": everyone, "outcome": outcomes, "_outcome": everyone.copy()}
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            ended = terminated | truncated
            if ended.any():
                final = self._restart(ended)
                info = self._info(everyone) | final
        return self._observe(), rewards, terminated, truncated, info

    def _restart(self, ended: np.ndarray) -> dict[str, Any]:
        """Start these games anew, and return their final observations and infos."""
        indices = np.flatnonzero(ended)
        final_obs = np.full(self.num_envs, None, object)
        final_obs[indices] = np.fromiter(self.batch.observe(indices), object, len(indices))
        final_info = self._info(ended)
        self.batch.reset(None, {}, ended)
        return {"final_obs": final_obs, "_final_obs": ended, "final_info": final_info, "_final_info": ended.copy()}

    def _observe(self) -> np.ndarray:
        if self.render_mode == "human":
            self.render()
        return self.batch.observe()

    def _info(self, present: np.ndarray) -> dict[str, Any]:
        info = {}
        for key in ("score", "outcome"):
            info[key] = self.batch.games.snakes[key].astype(np.int64) * present
            info[f"_{key}"] = present.copy()
        return info

    def set_sizes(self, sizes: Sequence[Size]) -> None:
        """Give each game a board no larger than the env's, from its next start on: a side, or (height, width)."""
        self.batch.set_sizes(sizes)

    def get_sizes(self) -> np.ndarray:
        """The height and width of each game's present board, in shape (num_envs, 2)."""
        return self.batch.sizes()

    def action_masks(self) -> np.ndarray:
        """A row per game: True for each move that does not die at once; all True if every move dies."""
        return self.batch.action_masks()

    def get_position(self, game: int) -> dict[str, Any]:
        """One game's body and food, in the form that ``reset(options=...)`` takes."""
        return self.batch.position(game)

    def get_state(self) -> Snapshot:
        """A copy of everything that decides what happens next, the random streams included."""
        return self.batch.get_state()

    def set_state(self, snapshot: Snapshot) -> None:
        self.batch.set_state(snapshot)

    def render(self) -> tuple[Any, ...] | None:
        """A frame for each game. Those outside ``render_games`` are blank, and cost nothing."""
        return self._viewer.render(self.batch, self.render_games, self.metadata["render_fps"])

    def render_game(self, game: int) -> Any:
        """One game's frame: text if ``render_mode`` is "ansi", and otherwise an RGB array."""
        return self._viewer.draw(self.batch, game)

    def close_extras(self, **kwargs: Any) -> None:
        self._viewer.close()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "observation_space"}
