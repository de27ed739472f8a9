"""The fitted support resists outliers, takes in real rewards however rare, and recovers."""

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import table_envs, tiny_model

from sb3_rainbow.heads.support import trusted_range

COIN = [[[(-1, 0), (1, 0), (1, None)]]]


class Glitches(gym.vector.VectorWrapper):
    def __init__(self, env, size, steps, games):
        super().__init__(env)
        self.size, self.steps, self.games, self.count = size, steps, games, 0

    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        self.count += 1
        rewards[self.games] += self.size * (self.count in self.steps)
        return observations, rewards, *rest


def ends(model):
    return model.policy.head.support[[0, -1]].tolist()


@pytest.mark.parametrize("head", ["categorical", "hl_gauss"])
@pytest.mark.parametrize(
    ("size", "steps", "games"), [(1e4, [50], 0), (-1e4, [50], 0), (-3e3, [1], 0), (1e6, [60], slice(None))]
)
def test_one_glitch_does_not_stretch_it(size, steps, games, head):
    low, high = ends(tiny_model(Glitches(table_envs(COIN), size, steps, games), gamma=0.9, head=head).learn(1600))
    assert -10.01 <= low <= -1 and 1 <= high <= 10.01


@pytest.mark.parametrize("head", ["categorical", "hl_gauss"])
@pytest.mark.parametrize(("size", "steps"), [(100, [50]), (-500, [1]), (100, [50, 90]), (1e6, [2, 60])])
def test_a_rare_reward_is_taken_in(size, steps, head):
    low, high = ends(tiny_model(Glitches(table_envs(COIN), size, steps, 0), gamma=0.9, head=head).learn(1600))
    assert low <= size + 1 and size - 1 <= high


def test_a_glitch_that_is_left_out_shows_as_clipped():
    model = tiny_model(Glitches(table_envs(COIN), 1e6, [2], slice(None)), gamma=0, batch_size=64)
    assert model.learn(400, log_interval=None).policy.head.logs()["clipped_high"] > 0.01


def test_it_recovers_once_a_burst_of_outliers_has_left_replay():
    env = Glitches(table_envs(COIN), -1e4, range(10, 20), 0)
    model = tiny_model(env, gamma=0.9, buffer_size=800, gradient_steps=4, planned_timesteps=6400, learning_rate=0.01)
    assert ends(model.learn(800))[0] < -9999
    assert ends(model.learn(5600, reset_num_timesteps=False))[0] > -100


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ([0, 0, 0, 500], (0, 500)),  # The only reward sets the scale.
        ([-1, -1, -1, 500], (-1, 500)),
        ([-1, -1, -1, 5000], (-1, 0)),
        ([-1, -1, -1, 5000, 4000], (-1, 5000)),
        ([1, 1, 1, -5], (-5, 1)),
        ([7], (0, 7)),
    ],
)
def test_trusted_range(rewards, expected):
    assert trusted_range(np.array([rewards, rewards], np.float32)) == expected
