"""One game, as a GIF or in a window."""

import dataclasses
import itertools
from collections.abc import Callable, Generator, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sb3_rainbow.common import generators
from sb3_rainbow.common.files import atomic_write
from sb3_rainbow.envs import names_its_outcomes
from sb3_rainbow.envs.masks import MaskReader
from sb3_rainbow.evaluation import DEFAULT_MAX_STEPS
from sb3_rainbow.evaluation.arena import arena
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
        return f"score {self.score:g}    step {self.step:,}"


class _Camera(gym.Wrapper):
    """Keeps the score, and the last frame, which the vector env around it would reset away."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.keeps_score, self.score = names_its_outcomes(env), 0.0
        self.last_frame: Any = None

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.score = info["score"] if self.keeps_score else self.score + float(reward)
        if terminated or truncated:
            self.score, self.last_frame = info.get("episode", {}).get("r", self.score), np.array(self.render())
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


def play(player: Player, seed: int, noise: bool, explain: bool = False) -> Generator[Moment, None, None]:
    """Play one game, and yield its start and each step's outcome. A looping game is cut off."""
    with player.task.make_single() as probe:
        if "rgb_array" not in probe.metadata.get("render_modes", ()):
            raise CannotDraw(f"{player.task.id} has no 'rgb_array' render mode.")
    cameras: list[_Camera] = []

    def film(env: gym.Env) -> gym.Env:
        cameras.append(_Camera(env))
        return cameras[-1]

    model, task = player.model, player.task.changed(render_mode="rgb_array")
    task = dataclasses.replace(task, wrappers=[*task.wrappers, film], is_vector_only=False)
    with generators.restored(seed), arena(model, task, 1) as env, getattr(model, "sharing_cores", nullcontext)():
        camera, deadline = cameras[0], DEFAULT_MAX_STEPS
        solver = snake.solver(player.solver, camera.env, seed) if model is None else None
        reader = MaskReader(env) if getattr(model, "use_masking", False) else None
        explainer = Explainer(model, camera.action_names()) if explain else None

        def draw() -> Image.Image:
            """The last frame stays beside the decision that led to it."""
            if explainer is None:
                return camera.picture()
            action = actions[0] - model.action_space.start
            return explainer.beside(camera.picture(), seen, action, masks["action_masks"][0] if masks else None)

        env.seed(seed)
        observations = env.reset()
        outcome: list[Any] = []
        generators.seed_all(seed)
        for step in itertools.count():
            if camera.last_frame is not None or step >= deadline:
                yield Moment(step, camera.score, draw, is_last=True)
                return
            masks = {} if reader is None else {"action_masks": reader.current(*outcome)}
            seen = observations
            actions = solver.act() if solver else model.predict(seen, deterministic=not noise, **masks)[0]
            yield Moment(step, score := camera.score, draw)
            observations, _, *outcome = env.step(np.atleast_1d(actions))
            if camera.keeps_score and camera.score > score:
                deadline = step + 1 + DEFAULT_MAX_STEPS


def save_gif(game: Iterable[Moment], path: Path) -> float:
    """Record a game, and return its score. It speeds up as it goes, so any length fits."""
    font, next_step = ImageFont.load_default(14), 0
    pictures: list[Image.Image] = []
    frames: list[Image.Image] = []
    for moment in game:
        if moment.step >= next_step or moment.is_last:
            if len(pictures) == _FRAMES_PER_PALETTE:
                frames, pictures = frames + _on_one_palette(pictures), []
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
    stride = -(-speed // _SCREEN_FPS)
    for moment in game:
        if moment.step % stride == 0 or moment.is_last:
            window.show(np.asarray(moment.draw()), moment.caption, 1 if moment.is_last else speed / stride)
            if window.pygame.event.peek(window.pygame.QUIT):
                break
    return moment.score


def unused_path(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not each.exists())
