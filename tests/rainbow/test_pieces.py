"""Training in pieces learns as training in one call does, with no budget declared."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.logger import KVWriter, Logger
from toy_envs import Cue, cue_model, reloaded, snakes, tiny_model, weights

from sb3_rainbow import evaluate


class Rows(list, KVWriter):
    def write(self, key_values, key_excluded, step=0):
        self.append(dict(key_values))


MODELS = {
    "rainbow": lambda: tiny_model(train_freq=2),
    "epsilon": lambda: tiny_model(noisy=False),
    "snake": lambda: tiny_model(snakes(2), "SnakePolicy"),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("piece", [2, 30])
def test_a_loop_of_calls_ends_with_the_weights_of_one_call(name, piece):
    whole, model = weights(MODELS[name]().learn(180)), MODELS[name]()
    with warnings.catch_warnings(action="error"):
        for _ in range(180 // piece):
            model.learn(piece, reset_num_timesteps=False)
    np.testing.assert_array_equal(weights(model), whole)


@pytest.mark.parametrize("name", MODELS)
def test_a_vast_budget_that_is_stopped_ends_with_the_weights_of_one_call(name):
    whole, model = weights(MODELS[name]().learn(180)), MODELS[name]()
    model.learn(10**12, lambda *_: model.num_timesteps <= 180)
    np.testing.assert_array_equal(weights(model), whole)


def test_a_larger_declared_budget_puts_the_schedule_where_one_run_would_have_it():
    model = tiny_model(learning_rate=lambda remaining: remaining / 100).learn(60)
    model.planned_timesteps = 100
    with warnings.catch_warnings(action="error"):
        model.learn(10, reset_num_timesteps=False)
    assert model.current_learning_rate == pytest.approx(0.3 / 100)


def test_a_vast_budget_has_a_log():
    model, rows = tiny_model(snakes(64), "SnakePolicy", gradient_steps=0), Rows()
    model.set_logger(Logger(None, [rows]))
    model.learn(10**12, lambda *_: model.num_timesteps < 20_000)
    gaps = np.diff([0, *(row["time/total_timesteps"] for row in rows)])
    assert len(rows) > 20 and gaps.max() <= 20_000 / 8


def test_beta_and_epsilon_follow_the_updates():
    model = tiny_model(noisy=False, batch_size=2).learn(32 + 200)
    assert model.n_updates == 200
    assert model.beta == pytest.approx(0.4 + 0.6 * 200 / 100_000)
    assert model.exploration_rate == pytest.approx(1 - 0.95 * 232 / 2032)


@pytest.mark.parametrize("reset", [True, False])
@pytest.mark.parametrize("piece", [40, 100])
def test_cycles_of_load_learn_and_save_make_the_updates_of_one_call(piece, reset):
    model = cue_model(gym.make("toy/Cue-v0"), learning_starts=60)
    for _ in range(400 // piece):
        model = reloaded(model, Cue()).learn(piece, reset_num_timesteps=reset)
    assert model.n_updates == 400 - 60
    assert evaluate(model, "toy/Cue-v0", 8).noise_off.mean == 10


def test_a_loaded_model_refills_its_buffer_before_it_trains():
    model, updates = reloaded(tiny_model().learn(40), "CartPole-v1"), []
    model.learn(36, lambda *_: updates.append(model.n_updates) or True, reset_num_timesteps=False)
    assert updates == [8] * 33 + [8 + 33, 8 + 34, 8 + 35]


def last_bias(network):
    return network.output_layer.bias[0].item()


@pytest.mark.parametrize("horizon", [50, 200])
def test_the_average_trails_a_steady_drift_by_its_horizon(horizon):
    policy = tiny_model().policy
    for update in range(1, 4001):
        th.nn.init.constant_(policy.q_net.output_layer.bias, update)
        policy.update_average(1, horizon)
    assert 4000 - last_bias(policy.playing_network) == pytest.approx(horizon, rel=0.07)


def test_the_average_plays_and_takes_no_part_in_training():
    averaged, latest = (tiny_model(averaged_updates=updates, learning_rate=0.01).learn(200) for updates in (1000, 1))
    th.testing.assert_close(averaged.policy.q_net.state_dict(), latest.policy.q_net.state_dict(), atol=0, rtol=0)
    states = th.randn(5, 4)
    for model, network in ((averaged, averaged.policy.q_net_average), (latest, latest.policy.q_net)):
        wanted = model.policy.head.mean(network(states)).detach()
        for values in (model.q_values(states), reloaded(model).q_values(states), model.q_net(states).detach()):
            np.testing.assert_allclose(values, wanted, atol=1e-6)
    assert abs(averaged.q_values(states) - latest.q_values(states)).max() > 1e-3
    averaged.averaged_updates = 1
    np.testing.assert_array_equal(averaged.q_values(states), latest.q_values(states))


def test_a_support_that_moves_carries_the_average_along():
    model, states = tiny_model(gamma=0.5, learning_rate=0.01).learn(300), np.zeros((1, 4), np.float32)
    model.configure(v_min=-2, v_max=5)
    averaged = model.q_values(states)
    model.averaged_updates = 1
    np.testing.assert_allclose(averaged, model.q_values(states), atol=0.1)
