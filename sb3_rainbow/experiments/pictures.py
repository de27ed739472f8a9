"""A run's learning curve, and a game as a GIF or in a window."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from sb3_rainbow.envs import names_its_outcomes
from sb3_rainbow.evaluation import DEFAULT_MAX_STEPS, seeded_noise
from sb3_rainbow.experiments import snake
from sb3_rainbow.experiments.run_folder import STEPS_COLUMN
from sb3_rainbow.files import atomic_write

_CURVES = {
    "rollout/score_mean": "score of finished games",
    **snake.CURVES,
    "eval/mean_noise_off": "validation, noise off",
    "eval/mean_noise_on": "validation, noise on",
}
_STEPS_AT_FULL_DETAIL = 100
_FRAMES_PER_PALETTE = 48
_SCREEN_FPS = 60


def plot_learning_curve(rows: list[dict[str, float]], title: str, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for column, label in _CURVES.items():
        points = [(row[STEPS_COLUMN], row[column]) for row in rows if column in row]
        if points:
            axes.plot(*zip(*points, strict=True), label=label)
    axes.set_title(title, parse_math=False)
    axes.set_xlabel("steps")
    axes.grid(alpha=0.3)
    if axes.lines:
        axes.legend()
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=120)


def play(player: Any, env: gym.Env, seed: int, noise: bool) -> Iterator[float]:
    """Play one game, and yield the score at the start and after each step. A looping game is cut off."""
    observation, _ = env.reset(seed=seed)
    score, deadline, keeps_score = 0.0, DEFAULT_MAX_STEPS, names_its_outcomes(env)
    with seeded_noise(seed):
        yield score
        for step in itertools.count(1):
            action = player.act() if hasattr(player, "act") else player.predict(observation, deterministic=not noise)[0]
            observation, reward, terminated, truncated, info = env.step(int(action))
            if keeps_score and info["score"] > score:
                deadline = step + DEFAULT_MAX_STEPS
            score = info["score"] if keeps_score else score + float(reward)
            yield score
            if terminated or truncated or step >= deadline:
                return


def save_gif(env: gym.Env, scores: Iterable[float], path: Path) -> float:
    """Record a game from :func:`play`, and return its score. It speeds up as it goes, so any length fits."""
    font, next_step = ImageFont.load_default(14), 0
    pictures: list[Image.Image] = []
    frames: list[Image.Image] = []

    def draw() -> Image.Image:
        picture = Image.fromarray(np.asarray(env.render()))
        picture.thumbnail((480, 480))
        captioned = Image.new("RGB", (picture.width, picture.height + 24), (17, 20, 31))
        captioned.paste(picture)
        ImageDraw.Draw(captioned).text((10, picture.height + 3), f"score {score:g}    step {step:,}", font=font)
        return captioned

    for step, score in enumerate(scores):  # noqa: B007  draw() reads the score.
        if step >= next_step:
            pictures.append(draw())
            next_step += 1 + step // _STEPS_AT_FULL_DETAIL * 2
        if len(pictures) == _FRAMES_PER_PALETTE:
            frames, pictures = frames + _on_one_palette(pictures), []
    first, *rest = frames + _on_one_palette([*pictures, draw()])
    with atomic_write(path) as file:
        durations = [50] * len(rest) + [2500]
        first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0, optimize=False)
    return score


def _on_one_palette(pictures: list[Image.Image]) -> list[Image.Image]:
    """Choosing a palette for each, and comparing frames across palettes, would take most of a GIF's time."""
    sample = Image.fromarray(np.vstack([np.asarray(picture) for picture in pictures[::-8]]))
    palette = sample.quantize(255, Image.Quantize.FASTOCTREE)
    return [picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures]


def show(env: gym.Env, scores: Iterable[float], window: Any, speed: int) -> float:
    """Show a game from :func:`play` at ``speed`` steps a second, until it ends or the window is closed."""
    stride = -(-speed // _SCREEN_FPS)
    for step, score in enumerate(scores):
        if step % stride == 0:
            window.show(np.asarray(env.render()), f"score {score:g}   step {step:,}", speed / stride)
            if window.pygame.event.peek(window.pygame.QUIT):
                return score
    window.show(np.asarray(env.render()), f"final score {score:g}", fps=1)
    return score


def unused_path(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not each.exists())
