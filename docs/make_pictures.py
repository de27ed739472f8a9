"""Draws the environment page's pictures: python docs/make_pictures.py"""

from pathlib import Path

import gymnasium as gym
from matplotlib.figure import Figure
from PIL import Image

from snake_gym.solvers import SOLVERS

IMAGES = Path(__file__).parent / "images"
PLANES = {
    "board": ["head", "tail", "food", "up", "right", "down", "left"],
    "planes": ["head", "body", "food", "axis", "sign"],
    "window": ["blocked", "food"],
}


def grown(env_id, score):
    env = gym.make(env_id, render_mode="rgb_array")
    env.reset(seed=3)
    solver = SOLVERS["cell_tree"](env)
    while env.step(solver.act())[4]["score"] < score:
        pass
    return env.unwrapped


def observed(env, observation):
    return gym.make("Snake-10x10-v0", observation=observation).reset(options=env.get_position())[0]


Image.fromarray(grown("Snake-20x20-v0", 297).render()).save(IMAGES / "snake.png")

game = grown("Snake-10x10-v0", 17)
figure = Figure(figsize=(11, 4.2), layout="constrained")
grid = figure.add_gridspec(3, 9)
panels = [(grid[:, :2], game.render(), "the position"), (grid[2, 5:], observed(game, "features")[None], "features")]
for row, (name, titles) in enumerate(PLANES.items()):
    for column, (plane, title) in enumerate(zip(observed(game, name), titles, strict=True)):
        panels.append((grid[row, 2 + column], plane, f"{name}: {title}"))
for place, picture, title in panels:
    axes = figure.add_subplot(place, xticks=[], yticks=[])
    axes.imshow(picture, cmap="Blues", vmin=-0.1, vmax=1)
    axes.set_title(title, fontsize=10)
figure.savefig(IMAGES / "observations.png", dpi=85)
