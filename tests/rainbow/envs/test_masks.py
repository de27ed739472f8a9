"""A forbidden action is never taken, and never bootstrapped from."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv
from toy_envs import reloaded, snakes, tiny_model

from sb3_rainbow import evaluate


class Gate(gym.Env):
    """Action 1 pays 10 and action 0 pays 1. The gate to action 1 is open only on an episode's first step.

    The observation is the same throughout, so only the mask keeps the target from action 1's value.
    """

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def __init__(self, by_info):
        self.by_info = by_info
        if not by_info:
            self.action_masks = lambda: [True, self.is_open]

    def info(self):
        return {"action_mask": np.int8([1, self.is_open])} if self.by_info else {}

    def reset(self, *, seed=None, options=None):
        self.is_open = True
        return 0, self.info()

    def step(self, action):
        assert self.is_open or action == 0
        self.is_open = False
        return 0, 10.0 if action else 1.0, False, False, self.info()


def gates(by_info, kind=gym.vector.SyncVectorEnv):
    return kind([lambda: gym.wrappers.TimeLimit(Gate(by_info), 4)] * 8)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (lambda: gates(True), {"n_steps": 1}),
        (lambda: gates(False), {"head": "scalar", "double": False}),
        (lambda: gates(True, DummyVecEnv), {"head": "quantile", "prioritized": False}),
        (lambda: gates(False, DummyVecEnv), {"head": "hl_gauss", "n_steps": 2}),
    ],
)
def test_values_follow_the_allowed_actions(env, options):
    common = {"gamma": 0.5, "learning_rate": 0.02, "noisy": False, "exploration_final_eps": 0.5, "use_masking": True}
    model = tiny_model(env(), target_update_gradient_steps=10, **common | options).learn(3200)
    np.testing.assert_allclose(model.q_values(0)[0], [2, 11], atol=0.5)  # Unmasked, they would be 11 and 20.
    assert evaluate(reloaded(model), env(), 3).noise_off.scores.tolist() == [13] * 3


@pytest.mark.parametrize("exploration", [None, "epsilon_greedy", "softmax"])
def test_predict_obeys_masks(exploration):
    model, boards = tiny_model(snakes(), "SnakePolicy", exploration=exploration), snakes(300).reset(seed=0)[0]
    masks = np.random.default_rng(0).permuted(np.tile([True, False, False], (300, 1)), axis=1)
    for deterministic in (True, False):
        assert (model.predict(boards, deterministic=deterministic, action_masks=masks)[0] == masks.argmax(1)).all()
    assert model.predict(boards[0], action_masks=[0, 0, 1])[0] == 2
    with pytest.raises(ValueError, match="masks of shape"):
        model.predict(boards, action_masks=masks[:5])


def test_masks_are_saved_with_the_buffer_and_required(tmp_path):
    model = tiny_model(gates(True), use_masking=True).learn(80)
    (
        model.save_replay_buffer(tmp_path / "masked"),
        tiny_model(table := gates(True)).save_replay_buffer(tmp_path / "plain"),
    )
    fresh = tiny_model(table, use_masking=True)
    fresh.load_replay_buffer(tmp_path / "masked")
    assert fresh.replay_buffer.sample(50).next_masks.tolist() == [[True, False]] * 50
    with pytest.raises(ValueError, match="no action masks"):
        fresh.load_replay_buffer(tmp_path / "plain")
    with pytest.raises(ValueError, match=r"needs an env with action_masks\(\)"):
        tiny_model(use_masking=True).learn(5)
