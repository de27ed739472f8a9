"""One game, as a GIF or in a window."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Generator, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tqdm.auto import tqdm

from sb3_rainbow.common import generators
from sb3_rainbow.common.files import atomic_write
from sb3_rainbow.envs import Task
from sb3_rainbow.envs.layers import all_layers
from sb3_rainbow.evaluation.eval_env import open_eval_env
from sb3_rainbow.evaluation.time_limits import default_max_steps
from sb3_rainbow.evaluation.vec_env_games import VecEnvGames
from sb3_rainbow.experiments import snake
from sb3_rainbow.experiments.command_line.explaining import BACKGROUND, Explainer
from sb3_rainbow.experiments.command_line.players import Player

_STEPS_AT_FULL_DETAIL = 100
_FRAMES_PER_PALETTE = 48
_SCREEN_FPS = 60


class CannotDraw(ValueError):
    pass


class Moment(NamedTuple):
    step: int
    score: float
    draw: Callable[[], Image.Image]  # Only until the game moves on.
    is_last: bool = False

    @property
    def caption(self) -> str:
        return f"score {self.score:.7g}    step {self.step:,}"


class _Camera(gym.Wrapper):
    """Keeps an episode's last frame, which the vector env around it would reset away."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.last_frame: Any = None

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.last_frame = np.array(self.render()) if terminated or truncated else None
        return observation, reward, terminated, truncated, info

    def picture(self) -> Image.Image:
        picture = Image.fromarray(np.asarray(self.render() if self.last_frame is None else self.last_frame))
        picture.thumbnail((480, 480))
        return picture

    def action_names(self) -> list[str]:
        """Numbers, where the env has no names or a wrapper has changed its actions."""
        space: Any = self.action_space
        names = getattr(self.unwrapped, "get_action_meanings", lambda: snake.action_names(self.unwrapped))()
        if names and space == self.unwrapped.action_space:
            return [name.lower() for name in names]
        return [str(space.start + action) for action in range(space.n)]


def _filmed(task: Task) -> Task:
    """The task with single envs that render, each under a camera."""

    def film(env: gym.Env) -> gym.Env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise CannotDraw(f"{task.id} has no 'rgb_array' render mode.")
        if env.render_mode != "rgb_array":  # A copy has the training env's.
            env.unwrapped.render_mode = "rgb_array"
        return _Camera(env)

    if task.vector_copy or task.is_vector_only:
        raise CannotDraw(f"{task.id} was trained as a vector env, whose single games cannot be filmed.")
    if not task.copies:
        with task.make_single() as probe:
            if "rgb_array" in probe.metadata.get("render_modes", ()):
                task = task.changed(render_mode="rgb_array")
    return dataclasses.replace(task, wrappers=[*task.wrappers, film])


def play(player: Player, seed: int, noise: bool, explain: bool = False) -> Generator[Moment]:
    """Play one game as an evaluation does, and yield its start and each step's outcome."""
    model = player.model
    with (
        generators.restored(seed),
        open_eval_env(model, _filmed(player.task), 1) as env,
        getattr(model, "sharing_cores", nullcontext)(),
    ):
        camera = next(layer for layer in all_layers(env) if isinstance(layer, _Camera))
        explainer = Explainer(model, camera.action_names()) if explain else None
        chooser = snake.solver(player.solver, camera.env, seed) if model is None else model
        games = VecEnvGames(chooser, env, default_max_steps(env), tqdm(disable=True))

        def draw() -> Image.Image:
            """The last frame stays beside the decision that led to it."""
            if explainer is None:
                return camera.picture()
            action = actions[0] - model.action_space.start
            return explainer.beside(camera.picture(), observations, action, None if masks is None else masks[0])

        played = games.start(range(seed, seed + 1))
        generators.seed_all(seed)
        score = 0.0
        while len(played.playing):
            observations = games.observations
            masks = games.masks
            actions = games.choose(played, deterministic=not noise)
            yield Moment(played.steps, score, draw)
            infos = games.step(played, actions)
            score = games.running_score(played, 0, infos[0]) if len(played.playing) else played.scores[0]
        yield Moment(played.steps, score, draw, is_last=True)


def save_gif(game: Iterable[Moment], path: Path) -> float:
    """Record a game, and return its score. It speeds up as it goes, so any length fits."""
    font = ImageFont.load_default(14)
    next_step = 0
    pictures: list[Image.Image] = []
    frames: list[Image.Image] = []
    for moment in game:
        if moment.step >= next_step or moment.is_last:
            if len(pictures) == _FRAMES_PER_PALETTE:
                frames += _on_one_palette(pictures)
                pictures = []
            picture = moment.draw()
            pictures.append(Image.new("RGB", (picture.width, picture.height + 24), BACKGROUND))
            pictures[-1].paste(picture)
            ImageDraw.Draw(pictures[-1]).text((10, picture.height + 3), moment.caption, font=font)
            next_step += 1 + moment.step // _STEPS_AT_FULL_DETAIL * 2
    first, *rest = frames + _on_one_palette(pictures)
    with atomic_write(path) as file:
        durations = [50] * len(rest) + [2500]
        first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0, optimize=False)
    return moment.score


def _on_one_palette(pictures: list[Image.Image]) -> list[Image.Image]:
    """Choosing a palette for each, and comparing frames across palettes, would take most of a GIF's time."""
    sample = Image.fromarray(np.vstack([np.asarray(picture) for picture in pictures[::-8]]))
    palette = sample.quantize(255, Image.Quantize.FASTOCTREE)
    return [picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures]


def show(game: Iterable[Moment], window: Any, speed: int) -> float:
    """Show a game at ``speed`` steps a second, until it ends or the window is closed."""
    stride = math.ceil(speed / _SCREEN_FPS)
    for moment in game:
        if moment.step % stride == 0 or moment.is_last:
            window.show(np.asarray(moment.draw()), moment.caption, 1 if moment.is_last else speed / stride)
            if window.pygame.event.peek(window.pygame.QUIT):
                break
    return moment.score


def unused_path(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not each.exists())
