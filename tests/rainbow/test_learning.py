"""The agent learns, and what it learns is the known answer."""

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import table_envs, tiny_model

from sb3_rainbow import RainbowDQN, evaluate


def solved(table, steps=8000, limit=None, start=0, **kwargs):
    options = {"gamma": 0.9, "seed": 0, "learning_starts": 200, "target_update_gradient_steps": 10} | kwargs
    env = table_envs(table, limit=limit, start=start)
    return RainbowDQN("MlpPolicy", env, policy_kwargs={"net_arch": [32, 32]}, **options).learn(steps)


def test_snake_learns_on_defaults():
    model = RainbowDQN("SnakePolicy", gym.make_vec("Snake-6x6-v0", 256), seed=0)
    assert evaluate(model).noise_on.mean < 1
    assert evaluate(model.learn(300_000)).noise_on.mean > 5


@pytest.mark.parametrize("distributional", [True, False])
def test_chain_values_with_spaces_that_start_at_five(distributional):
    # Stop for 0.5, or walk on to 2 at the end.
    chain = [[[(0.5, None)], [(0, 1)]], [[(0.5, None)], [(0, 2)]], [[(-1, None)], [(2, None)]]]
    tries_everything = {"noisy": False, "exploration_final_eps": 1.0}
    model = solved(chain, start=5, distributional=distributional, n_steps=1, **tries_everything)
    np.testing.assert_allclose(model.q_values(np.arange(5, 8)), [[0.5, 1.62], [0.5, 1.8], [-1, 2]], atol=0.08)
    assert model.predict(5, deterministic=True)[0] == 6


@pytest.mark.parametrize("reward", [1, -300, 0.001])
def test_timeouts_bootstrap_and_the_support_finds_any_scale(reward):
    # Treating the limit of 4 steps as an end would give about a quarter of this.
    model = solved([[[(reward, 0)]]], limit=4)
    assert model.q_values(0).item() == pytest.approx(10 * reward, rel=0.03)


def test_a_rare_large_reward_is_not_clipped():
    model = solved([[[(1, None)] * 399 + [(400, None)]]], steps=4000, learning_starts=16)
    assert model.return_distribution(0)[0][-1] == pytest.approx(400)


def test_stated_support_is_obeyed():
    model = solved([[[(1, 0)]]], steps=4000, limit=4, v_min=0, v_max=4)
    support, _ = model.return_distribution(0)
    assert (support[0], support[-1]) == (0, 4)
    assert model.q_values(0).item() == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize("limit", [None, 2])
def test_return_distribution_of_coin_flips(limit):
    # Three fair flips worth 1 each. A limit of 2 hides the last from episodes that begin at the first.
    flips = [[[(0, 1), (1, 1)]], [[(0, 2), (1, 2)]], [[(0, None), (1, None)]]]
    env = table_envs(flips, n=16)
    for short in env.envs[:8] if limit else []:
        env.envs[env.envs.index(short)] = gym.wrappers.TimeLimit(short, limit)
    model = RainbowDQN("MlpPolicy", env, gamma=1, v_min=0, v_max=3, n_atoms=4, seed=0).learn(12_000)
    np.testing.assert_allclose(model.return_distribution(0)[1][0, 0], np.array([1, 3, 3, 1]) / 8, atol=0.03)


CLIFF = [[[(1, 1)], [(0.5, 1)]], [[(1, 2)], [(0.5, 2)]], [[(1, None)], [(-1000, None)]]]


def test_the_defaults_do_not_blame_a_random_fall_on_the_moves_before_it():
    model = RainbowDQN("MlpPolicy", table_envs(CLIFF), seed=0).learn(4000)
    assert model.predict(np.arange(3), deterministic=True)[0].tolist() == [0, 0, 0]
    np.testing.assert_allclose(model.q_values(0)[0], [2.97, 2.47], atol=1)


@pytest.mark.parametrize("cut_n_steps", [True, False])
def test_a_window_runs_through_the_networks_own_moves_alone(cut_n_steps):
    # One state, which pays the action's number. The network never changes, so it always prefers the same one.
    frozen = {"noisy": False, "learning_rate": 0, "exploration_initial_eps": 0.5, "exploration_final_eps": 0.5}
    options = {"gamma": 0.5, "learning_starts": 0, "prioritized": False, "v_min": -1, "v_max": 2}
    model = tiny_model(table_envs([[[(0, 0)], [(1, 0)]]], 1), cut_n_steps=cut_n_steps, **frozen, **options).learn(60)
    best = model.predict(0, deterministic=True)[0]
    actions = model.replay_buffer.actions[:60].ravel()
    batch = model.replay_buffer.sample(300)
    for index, discount in zip(batch.indices, batch.discounts, strict=True):
        later = actions[index + 1 : index + 3]
        steps = 1 + (np.cumprod(later == best).sum() if cut_n_steps else len(later))
        assert discount == 0.5**steps
