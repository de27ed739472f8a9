import gymnasium as gym
import numpy as np
import pygame
import pytest
from scipy import ndimage
from slow_snake import zigzag

from snake_gym import rendering
from snake_gym.__main__ import main, play
from snake_gym.env import SnakeEnv
from snake_gym.viewer import Window

ID = "Snake-6x6-v0"


def test_text():
    env = gym.make(ID, height=4, width=5, render_mode="ansi")
    env.reset(options={"body": [(2, 2), (1, 2), (1, 1), (2, 1), (3, 1)], "food": (0, 4)})
    assert env.render().splitlines() == [
        "╔═══════════╗",
        "║ · · · · ● ║",
        "║ · ╭─╮ · · ║",
        "║ · │ ▼ · · ║",
        "║ · ╵ · · · ║",
        "╚═══════════╝",
        "score 0, playing",
    ]


def test_body_is_one_connected_tube_whose_folds_do_not_touch():
    env = gym.make(ID, height=8, width=12, render_mode="rgb_array")
    env.reset(options={"body": zigzag(8, 12)[:70], "food": (7, 7)})
    picture = env.render()
    assert picture.dtype == np.uint8 and picture.shape[0] < picture.shape[1]
    bright = picture.max(axis=2) > 150
    assert ndimage.label(bright)[1] == 2  # The snake, and the food.
    assert ndimage.label(~bright)[1] == 3  # The board, and two eyes: the tube encloses nothing.


def test_only_the_chosen_games_are_drawn(monkeypatch):
    drawn, draw = [], rendering.draw_picture
    monkeypatch.setattr(rendering, "draw_picture", lambda scene: drawn.append(scene) or draw(scene))
    env = gym.make_vec(ID, 2048, render_mode="rgb_array", render_games=[5, 9])
    env.reset(seed=0)
    frames = env.render()
    assert isinstance(frames, tuple) and len(frames) == 2048 and len(drawn) == 2
    single = gym.make(ID, render_mode="rgb_array")
    single.reset(seed=9)
    np.testing.assert_array_equal(frames[9], single.render())
    np.testing.assert_array_equal(frames[9], env.render_game(9))


def test_only_human_mode_opens_a_window_and_nothing_opens_sound():
    pygame.quit()
    env = gym.make(ID, render_mode="rgb_array")
    env.reset(), env.render()
    assert not pygame.display.get_init()
    env = gym.make_vec(ID, 3, render_mode="human")
    env.reset()
    assert pygame.surfarray.array3d(pygame.display.get_surface()).any()
    assert not pygame.mixer.get_init()
    env.close()
    assert not pygame.display.get_init()


def test_keyboard_steers(capsys):
    env, window = SnakeEnv("rgb_array", height=6, width=6, actions="absolute"), Window()
    env.reset(options={"body": [(0, 2), (0, 1), (0, 0)], "food": (1, 1)})
    for key in (pygame.K_DOWN, pygame.K_a):
        pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key))
    play(env, None, window, speed=600, games=1)
    window.close()
    assert capsys.readouterr().out == "score 1: wall\n"


def test_module_shows_a_solver(capsys):
    main(["--solver", "cycle", "--height", "4", "--width", "4", "--speed", "6000", "--games", "1"])
    assert capsys.readouterr().out == "score 13: won\n"
    with pytest.raises(SystemExit):
        main(["--solver", "cell_tree", "--height", "5"])
    assert "cannot cover" in capsys.readouterr().err
