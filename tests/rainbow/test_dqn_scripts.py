"""A script for SB3's DQN runs with only the class changed."""

import copy
import pickle

import numpy as np
import pytest
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import HParam, configure
from toy_envs import snakes, table_envs, tiny_model, weights

from sb3_rainbow import RainbowDQN
from sb3_rainbow.hyperparameters import NAMES

SCRIPT = {
    **{"learning_rate": 0.01, "buffer_size": 500, "learning_starts": 12, "batch_size": 8, "tau": 1.0, "gamma": 0.9},
    **{"train_freq": 1, "gradient_steps": 1, "optimize_memory_usage": False, "n_steps": 1, "max_grad_norm": 10},
    **{"target_update_interval": 20, "exploration_fraction": 0.5, "exploration_initial_eps": 0.9},
    **{"exploration_final_eps": 0.1, "stats_window_size": 7, "policy_kwargs": {"net_arch": [8]}, "seed": 0},
}


def trace_of(kind, n_envs):
    """At each step: epsilon, and whether the target network has just changed."""
    model, targets, rates = kind("MlpPolicy", make_vec_env("CartPole-v1", n_envs), **SCRIPT), [], []

    def note(*_):
        targets.append(next(model.q_net_target.parameters()).clone())
        rates.append(model.exploration_rate)
        return True

    model.learn(120, note)
    return rates[1:], [not th.equal(*pair) for pair in zip(targets, targets[1:], strict=False)]  # noqa: RUF007


@pytest.mark.parametrize("n_envs", [1, 3])
def test_epsilon_and_the_target_period_mean_what_they_do_in_sb3(n_envs):
    (our_rates, our_copies), (their_rates, their_copies) = (trace_of(kind, n_envs) for kind in (RainbowDQN, DQN))
    assert our_rates == pytest.approx(their_rates)
    assert our_copies == their_copies and sum(our_copies) >= 5


def test_either_target_period_takes_the_others_place():
    model = tiny_model(target_update_interval=20)
    model.target_update_gradient_steps = 5
    assert (model.target_update_interval, model.target_update_gradient_steps) == (None, 5)
    model.target_update_interval = 9
    assert (model.target_update_interval, model.target_update_gradient_steps) == (9, None)
    model.target_update_interval = None
    assert model.target_update_gradient_steps == 50


def test_optimize_memory_usage_reaches_a_buffer_that_needs_telling():
    options = {"replay_buffer_kwargs": {"handle_timeout_termination": False}, "optimize_memory_usage": True}
    theirs = tiny_model(replay_buffer_class=ReplayBuffer, prioritized=False, n_steps=1, **options).learn(40)
    assert not hasattr(theirs.replay_buffer, "next_observations")
    assert tiny_model(**options).learn(60).learn(60).n_updates == 88


def test_q_net_gives_q_values_and_their_gradients():
    model, boards = tiny_model(snakes(actions="absolute"), "SnakePolicy").learn(200), snakes().reset(seed=0)[0]
    np.testing.assert_array_equal(model.q_net(model.policy.obs_to_tensor(boards)[0]), model.q_values(boards))
    states = th.ones(1, 4, requires_grad=True)
    tiny_model().learn(40).q_net(states).sum().backward()
    assert states.grad.abs().sum() > 0


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_pickled_model_trains_on_as_the_original_does(duplicate):
    def go_on(model):
        np.random.seed(0), th.manual_seed(0)
        return weights(model.learn(80, reset_num_timesteps=False))

    model = tiny_model(snakes(), "SnakePolicy").learn(80)
    twin = duplicate(model)
    np.testing.assert_array_equal(go_on(twin), go_on(model))


def test_trackers_find_the_settings_as_they_are_now(tmp_path):
    model = tiny_model(gamma=0.9)
    model.batch_size = 7
    assert {name: vars(model)[name] for name in NAMES} == vars(model.hyperparameters)
    assert (vars(model)["gamma"], vars(model)["batch_size"], vars(model)["learning_rate"]) == (0.9, 7, 1e-3)
    model.set_logger(configure(str(tmp_path), ["tensorboard"]))
    settings = {name: getattr(model, name) for name in ("learning_rate", "gamma", "batch_size", "tau", "buffer_size")}
    model.logger.record("hparams", HParam(settings, {"train/loss": 0}))
    model.learn(40)
    assert b"buffer_size" in next(tmp_path.iterdir()).read_bytes()


@pytest.mark.parametrize("head", ["categorical", "scalar", "quantile"])
def test_the_log_has_the_mean_q_value_and_td_error(head):
    """Every step pays 2 and ends the episode, so the TD error is the distance of the Q-value from 2."""
    options = {"v_min": 0, "v_max": 4} if head == "categorical" else {}
    model = tiny_model(table_envs([[[(2, None)]]]), head=head, noisy=False, learning_rate=0, **options)
    figures = model.learn(80, log_interval=None).diagnostics.take(model.replay_buffer, 80)
    value = model.q_values(0).item()
    assert (figures["train/q_mean"], figures["train/td_error"]) == pytest.approx((value, abs(2 - value)), abs=1e-5)
