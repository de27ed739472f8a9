"""A batch of games behind checked methods. Both envs are thin faces over this."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from snake_gym import game
from snake_gym.checks import whole_number
from snake_gym.compiling import run_threaded, threads_for
from snake_gym.config import Size, SnakeConfig
from snake_gym.in_place import InPlaceObservations
from snake_gym.observations import Encoder
from snake_gym.positions import Position, parse_position, read_position
from snake_gym.snapshots import Snapshot, parse_snapshot, take_snapshot

MAX_BATCH_BYTES = 4 * 2**30
MAX_SEED = 2**64 - 1


class GameBatch:
    """The games under either env. Every method checks all of its input before it changes anything.

    :param count: how many games
    :param max_episode_steps: truncates a game after this many steps; 0 for no limit
    :param copy: whether each observation is a fresh array, of shape (count, *observation_space.shape)
    """

    def __init__(self, count: int, config: SnakeConfig, max_episode_steps: int = 0, copy: bool = True) -> None:
        self.count = count
        self.config = config
        self.rules = config.rules(max_episode_steps)
        self.encode = Encoder(config.observation, config.height, config.width, config.view_radius)
        bytes_per_game = max(self.encode.nbytes, config.height * config.width + game.SNAKE.itemsize)
        if count * bytes_per_game > MAX_BATCH_BYTES:
            raise ValueError(
                f"num_envs={count} on a {config.height}x{config.width} board with observation="
                f"{config.observation!r} needs {count * bytes_per_game / 2**30:.1f} GiB a batch, past the "
                f"limit of {MAX_BATCH_BYTES // 2**30} GiB: use num_envs={MAX_BATCH_BYTES // bytes_per_game} "
                "or fewer, or a smaller board."
            )
        self.observation_space = spaces.Box(0, 1, self.encode.shape, np.uint8)
        if len(self.encode.shape) == 3:
            self.observation_space.channels = "first"  # type: ignore[attr-defined]  # 7x7x7 would not show it.
        self.action_space: spaces.Discrete = spaces.Discrete(4 if self.rules.absolute_actions else 3)
        self._games = game.empty_games(count, config.height, config.width)
        self._games.snakes["stream"] = np.random.default_rng().bit_generator.random_raw(count)
        self._started = False
        self._in_place = None if copy else InPlaceObservations(self.encode, count)

    @property
    def games(self) -> game.Games:
        if not self._started:
            raise ResetNeeded("No game has started yet: call env.reset() first.")
        return self._games

    def reset(self, seed: Any, options: Mapping[str, Any], chosen: np.ndarray | None = None) -> None:
        """Start the ``chosen`` games (default: all) anew, from the positions in ``options`` if any."""
        if chosen is None:
            chosen = np.ones(self.count, bool)
        if not self._started and not chosen.all():
            raise ResetNeeded("The first reset must start every game: call env.reset() with no reset_mask.")
        seeds, seeded = self._parse_seeds(seed)
        positions = self._parse_positions(options, chosen)

        if seeded.any():
            game.seed_games(self._games, seeds, seeded & chosen)
        anywhere = chosen.copy()
        for index, position in positions.items():
            game.start_from(self._games, index, *position)
            anywhere[index] = False
        game.reset_games(self._games, anywhere)
        self._note_new_games(chosen)

    def _note_new_games(self, games: np.ndarray | slice) -> None:
        self._started = True
        if self._in_place:
            self._in_place.forget(games)

    def _parse_seeds(self, seed: Any) -> tuple[np.ndarray, np.ndarray]:
        if seed is None:
            return np.zeros(self.count, np.uint64), np.zeros(self.count, bool)
        if np.ndim(seed) == 0:
            first = whole_number("seed", seed, 0, MAX_SEED - (self.count - 1))
            return np.uint64(first) + np.arange(self.count, dtype=np.uint64), np.ones(self.count, bool)
        if len(seed) != self.count:
            raise ValueError(f"Got {len(seed)} seeds for {self.count} games: give one each, or one int.")
        seeds = [0 if each is None else whole_number("seed", each, 0, MAX_SEED) for each in seed]
        return np.array(seeds, np.uint64), np.array([each is not None for each in seed])

    def _parse_positions(self, options: Mapping[str, Any], chosen: np.ndarray) -> dict[int, Position]:
        if not options:
            return {}
        sizes = self._games.snakes[["next_height", "next_width"]].tolist()
        indices = np.flatnonzero(chosen).tolist()
        if list(options) != ["positions"]:
            sizes_in_use = {sizes[index] for index in indices} or {sizes[0]}  # It is checked even for no game.
            parsed = {size: parse_position(options, *size) for size in sizes_in_use}
            return {index: parsed[sizes[index]] for index in indices}
        given = options["positions"]
        if not isinstance(given, Sequence) or len(given) != self.count:
            raise ValueError(f"options['positions'] must be a list of {self.count} positions or Nones.")
        positions = {}
        for index in indices:
            if given[index] is not None:
                try:
                    positions[index] = parse_position(given[index], *sizes[index])
                except ValueError as error:
                    raise ValueError(f"Game {index}: {error}") from None
        return positions

    def set_sizes(self, sizes: Sequence[Size]) -> None:
        """Give each game the board on which it will start from now on."""
        parsed = self.config.parse_sizes(sizes)
        if len(parsed) != self.count:
            raise ValueError(f"Got {len(parsed)} sizes for {self.count} games: give one each.")
        self._games.snakes["next_height"], self._games.snakes["next_width"] = parsed.T

    def sizes(self) -> np.ndarray:
        """The height and width of each game's present board, in shape (count, 2)."""
        return np.stack([self._games.snakes["height"], self._games.snakes["width"]], axis=1).astype(np.int64)

    def continue_from(self, indices: np.ndarray, positions: game.Games) -> None:
        """Start these games, at score 0, from copies of games in play. Each keeps its own random stream."""
        links, snakes = self.games
        starts = positions.snakes.copy()
        for name in ("stream", "next_height", "next_width"):
            starts[name] = snakes[name][indices]
        starts["steps"] = starts["hunger"] = starts["score"] = 0
        links[indices], snakes[indices] = positions.links, starts
        self._note_new_games(indices)

    def step(self, actions: np.ndarray) -> game.Results:
        """Play ``actions``, of shape (count,)."""
        games = self.games
        if actions.dtype.kind not in "iu":
            raise ValueError(
                f"Actions must be integers from 0 to {self.action_space.n - 1}, but got {actions.dtype} "
                f"values such as {actions[:3].tolist()}: convert whole numbers with .astype(int)."
            )
        moves = np.ascontiguousarray(actions, np.int64)
        wrong = game.first_out_of_range(moves, self.action_space.n)
        if wrong >= 0:
            raise ValueError(
                f"Action {actions[wrong]} (game {wrong}) is out of range: {self.config.actions} actions "
                f"go from 0 to {self.action_space.n - 1}."
            )
        results = tuple([np.empty(self.count, kind) for kind in (np.float64, bool, bool, np.int64, np.int64)])
        # Shared out as the encoder will share them, so that each game stays in one core's cache.
        work = self._in_place.bytes_per_step if self._in_place else self.count * self.encode.nbytes
        threads = min(self.count, threads_for(work))
        if threads > 1:
            run_threaded(game.step_games_in_threads, work, tuple(games), tuple(self.rules), moves, results, threads)
        else:
            game.step_games(tuple(games), tuple(self.rules), moves, results)
        if self._in_place:
            self._in_place.note_step()
        return game.Results(*results)

    def observe(self, indices: np.ndarray | None = None) -> np.ndarray:
        """Every game's observation, or those of the given games, which are always a fresh array."""
        games = self.games
        if indices is not None:
            return self.encode(game.Games(games.links[indices], games.snakes[indices]))
        return self._in_place.of(games) if self._in_place else self.encode(games)

    def action_masks(self) -> np.ndarray:
        masks = np.empty((self.count, self.action_space.n), bool)
        game.mask_actions(self.games, self.rules, masks)
        return masks

    def position(self, index: int) -> dict[str, Any]:
        index = whole_number("game", index, 0, self.count - 1)
        return read_position(self.games.links[index], self.games.snakes[index])

    def get_state(self) -> Snapshot:
        return take_snapshot(self.games)

    def set_state(self, snapshot: Snapshot) -> None:
        self._games = parse_snapshot(snapshot, like=self._games)
        self._note_new_games(slice(None))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_in_place": None} | state)
        if self._games.snakes.dtype != game.SNAKE:  # Pickled before games had sizes of their own.
            old = self._games
            self._games = game.empty_games(*old.links.shape)
            self._games.links[:] = old.links
            for name in old.snakes.dtype.names or ():
                self._games.snakes[name] = old.snakes[name]
            self.rules = self.config.rules(self.rules.max_episode_steps)


def batch_of(env: Any) -> GameBatch:
    """The games under a single or native vector Snake env, wrapped or not."""
    batch = getattr(getattr(env, "unwrapped", None), "batch", None)
    if not isinstance(batch, GameBatch):
        raise TypeError(f"{env!r} is not a Snake env: use gym.make or gym.make_vec on a Snake id.")
    return batch
