"""A checkpoint keeps the state of every wrapper. The oracle is the run that was never broken off."""

import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import vector
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnvWrapper
from toy_envs import Clock, snakes, tiny_model, weights

from sb3_rainbow import RainbowDQN
from snake_gym.penalties import DeathPenalty


class FadingBonus(VecEnvWrapper):
    def __init__(self, venv):
        super().__init__(venv)
        self.bonus = 1.0

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        self.bonus *= 0.9
        return observations, rewards + self.bonus, dones, infos


def resumed(model, env):
    checkpoint = io.BytesIO()
    model.save_checkpoint(checkpoint)
    return RainbowDQN.load_checkpoint(checkpoint, env, "cpu")


ENVS = {
    "under a training wrapper": lambda _: DeathPenalty(vector.NormalizeReward(snakes(4)), [(0, 0), (200, 1)]),
    "over a training wrapper": lambda _: vector.NormalizeReward(DeathPenalty(snakes(4), [(0, 0), (200, 1)])),
    "of sb3's kind": lambda _: FadingBonus(make_vec_env("CartPole-v1", 4)),
    "with a log file": lambda folder: make_vec_env("CartPole-v1", 4, monitor_dir=folder),
    "native": lambda _: vector.NormalizeObservation(gym.make_vec("CartPole-v1", 4)),
    "sync": lambda _: gym.make_vec("CartPole-v1", 4, "sync", wrappers=[gym.wrappers.NormalizeReward]),
}


@pytest.mark.parametrize("name", ENVS)
def test_a_resume_ends_with_the_same_weights(name, tmp_path):
    model = tiny_model(ENVS[name](tmp_path / "a"), planned_timesteps=240, gradient_steps=1).learn(120)
    checkpoint = io.BytesIO()
    model.save_checkpoint(checkpoint)
    expected = weights(model.learn(120, reset_num_timesteps=False))
    second = RainbowDQN.load_checkpoint(checkpoint, ENVS[name](tmp_path / "b"), "cpu")
    np.testing.assert_array_equal(weights(second.learn(120, reset_num_timesteps=False)), expected)


def test_wrappers_keep_their_state_where_the_games_cannot():
    def make():
        game = Clock()
        game.handle = (each for each in ())
        return gym.wrappers.NormalizeReward(game)

    first, second = make(), make()
    with pytest.warns(UserWarning, match="start anew"):
        resumed(tiny_model(first).learn(20), second)
    assert second.return_rms.var == first.return_rms.var != 1


def test_other_wrappers_are_refused():
    with pytest.raises(ValueError, match=r"wrapped as .*NormalizeReward"):
        resumed(tiny_model(vector.NormalizeReward(snakes())).learn(16), snakes())
