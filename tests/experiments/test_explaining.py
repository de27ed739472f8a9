import numpy as np
import pytest
from PIL import Image
from toy_envs import table_envs, tiny_model

from sb3_rainbow.experiments.cli import main
from sb3_rainbow.experiments.command_line.explaining import Explainer

YELLOW, BLUE = (255, 214, 64), (62, 134, 245)


def humps(picture, colour):
    """Where the tall bars of one colour stand, as shares of the axis."""
    heights = (np.asarray(picture) == colour).all(axis=2).sum(axis=0)[138:]
    return np.flatnonzero(heights > heights.max() / 2) / (len(heights) - 16)


def test_a_gamble_is_drawn_as_two_humps_and_a_sure_return_as_one_between_them():
    table = [[[(-1, None), (1, None)], [(0, None)]]]
    model = tiny_model(
        table_envs(table), learning_rate=0.01, noisy=False, exploration_final_eps=1, v_min=-2, v_max=2, n_atoms=41
    )
    picture = Explainer(model.learn(1200), ["gamble", "sure"]).beside(
        Image.new("RGB", (10, 200)), np.array([0]), 1, None
    )
    assert humps(picture, YELLOW) == pytest.approx(0.5, abs=0.03)
    assert abs(humps(picture, BLUE) - 0.5) == pytest.approx(0.25, abs=0.03)
    assert humps(picture, BLUE).min() < 0.5 < humps(picture, BLUE).max()


@pytest.mark.parametrize("head", ["categorical", "scalar", "quantile"])
def test_watch_explains_in_a_gif_and_in_the_window(head, capsys):
    tiny_model("Snake-6x6-v0", "SnakePolicy", head=head).save("model")
    assert (
        main(["watch", "model", "--gif", "plain.gif"]) == main(["watch", "model", "--explain", "--gif", "a.gif"]) == 0
    )
    assert Image.open("a.gif").width > Image.open("plain.gif").width + 300
    assert main(["watch", "model", "--explain", "--speed", "6000"]) == 0
    assert main(["watch", "greedy", "--explain", "--gif", "b.gif"]) == 2 and "solvers" in capsys.readouterr().err
