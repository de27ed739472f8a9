"""A forbidden action is never taken, and never bootstrapped from."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from toy_envs import reloaded, snakes, tiny_model

from sb3_rainbow import Task, evaluate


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


class Countdown(gym.Env):
    """It times out after three steps, and pays only then. At step ``t`` it allows action ``t`` alone."""

    action_space = gym.spaces.Discrete(4)

    def __init__(self, source):
        self.source = source
        self.observation_space = gym.spaces.Dict(time=gym.spaces.Box(0, 3, (1,)))
        if source == "observation":
            self.observation_space["action_mask"] = gym.spaces.Box(0, 1, (4,), np.int8)
        if source == "method":
            self.action_masks = self.mask

    def mask(self):
        return np.int8(np.arange(4) == self.time)

    def report(self):
        masks = {"action_mask": self.mask()}
        observation = {"time": np.float32([self.time])} | (masks if self.source == "observation" else {})
        return observation, masks if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.report()

    def step(self, action):
        assert action == self.time
        self.time += 1
        observation, info = self.report()
        return observation, float(self.time == 3), False, self.time == 3, info


BATCHINGS = {
    "single": lambda make: make(),
    "sync": lambda make: gym.vector.SyncVectorEnv([make] * 2),
    "task": lambda make: Task("Made-v0", spec=gym.envs.registration.EnvSpec("Made-v0", make)).make(2),
    "normalised": lambda make: VecNormalize(DummyVecEnv([make] * 2), norm_obs_keys=["time"]),
    "stacked": lambda make: VecFrameStack(DummyVecEnv([make] * 2), 2),
}


@pytest.mark.parametrize("source", ["method", "observation", "info"])
@pytest.mark.parametrize("batching", BATCHINGS)
def test_a_step_that_times_out_keeps_its_reward_and_its_own_mask(source, batching):
    env = BATCHINGS[batching](lambda: Countdown(source))
    model = tiny_model(env, "MultiInputPolicy", use_masking=True, n_steps=1, prioritized=False).learn(48)
    batch = model.replay_buffer.sample(600)
    is_paid = batch.rewards.flatten() == 1
    assert is_paid.float().mean() == pytest.approx(1 / 3, abs=0.08)
    assert (batch.next_masks[is_paid].numpy() == [False, False, False, True]).all()
    assert evaluate(model, n_games=2).noise_on.scores.tolist() == [1, 1]


def test_a_timeout_whose_mask_is_lost_still_keeps_its_reward():
    env = gym.vector.SyncVectorEnv([lambda: Countdown("method")] * 2, autoreset_mode="SameStep")
    model = tiny_model(env, "MultiInputPolicy", use_masking=True, n_steps=1, prioritized=False).learn(48)
    assert model.replay_buffer.sample(600).rewards.mean() == pytest.approx(1 / 3, abs=0.08)


def test_sb3s_evaluation_obeys_observed_masks_and_refuses_the_others():
    observed = tiny_model(Countdown("observation"), "MultiInputPolicy", use_masking=True)
    assert evaluate_policy(observed, Monitor(Countdown("observation")), 2)[0] == 1
    hidden = tiny_model(Countdown("method"), "MultiInputPolicy", use_masking=True)
    with pytest.raises(ValueError, match="EvaluationCallback"):
        hidden.learn(10, EvalCallback(Monitor(Countdown("method")), eval_freq=5))


def test_normalised_masks_are_refused():
    env = VecNormalize(DummyVecEnv([lambda: Countdown("observation")]))
    with pytest.raises(ValueError, match="norm_obs_keys"):
        tiny_model(env, "MultiInputPolicy", use_masking=True).learn(5)


def test_maskable_ppo_is_evaluated_under_its_masks():
    model = pytest.importorskip("sb3_contrib").MaskablePPO("MultiInputPolicy", Countdown("method"), device="cpu")
    assert evaluate(model, n_games=2).noise_on.scores.tolist() == [1, 1]
