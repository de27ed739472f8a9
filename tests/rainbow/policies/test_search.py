import gymnasium as gym
import numpy as np
import pytest
from scipy.special import zeta
from toy_envs import Counters, reloaded, table_envs, tiny_model, weights

from sb3_rainbow import RainbowDQN
from sb3_rainbow.policies.ez_greedy import EzGreedy


def flat(reward, ends=False):
    return [[[(reward, None if ends else 0)]] * 2]


@pytest.mark.parametrize("has_signals", [True, False])
def test_a_third_of_the_games_hold_actions_and_for_longer_while_signals_are_lacking(has_signals):
    np.random.seed(0)
    search, allowed = EzGreedy(), np.ones((45_000, 200), bool)
    search.note_replay([0, has_signals])
    actions = np.array([search.actions(allowed) for _ in range(4)])
    lasted = (actions[1:] == actions[0]).cumprod(axis=0)
    chances = np.array([1, 2, 3]) ** -1.5 / zeta(1.5) if has_signals else np.full(3, 1 / 32)
    assert lasted[:, 2::3].mean(axis=1) == pytest.approx(1 - np.cumsum(chances), abs=0.015)
    assert lasted[0, 0::3].mean() < 0.01 and lasted[0, 1::3].mean() < 0.01


def test_a_third_of_the_games_leave_the_networks_actions_alone():
    np.random.seed(0)
    actions = EzGreedy().actions(np.ones((9000, 200), bool), best=np.zeros(9000, int), epsilon=0.4)
    assert (actions.reshape(-1, 3) != 0).mean(axis=0) == pytest.approx([0.4, 0, 0.4], abs=0.03)


def test_one_game_takes_turns_between_held_and_single_actions():
    np.random.seed(0)
    search, allowed = EzGreedy(), np.ones((1, 200), bool)
    stretches = np.array([search.actions(allowed) for _ in range(1500)]).reshape(3, 500)
    repeats = (stretches[:, 1:] == stretches[:, :-1]).mean(axis=1)
    assert repeats[:2].max() < 0.03 and repeats[2] > 0.6


@pytest.mark.parametrize(("signals", "updates", "epsilon"), [(0, 9000, 1), (99, 1000, 1 / 4), (10, 9000, 4 / 9)])
def test_random_moves_thin_out_with_updates_but_no_faster_than_signals_come(signals, updates, epsilon):
    search = EzGreedy()
    search.note_replay([0] + [1] * signals)
    search.note_updates(updates)
    assert search.epsilon(1000) == pytest.approx(epsilon)
    assert search.epsilon(0) == (signals == 0)


@pytest.mark.parametrize(("search_updates", "goes_on"), [(1000, True), (0, False)])
def test_random_moves_go_on_after_a_trap(search_updates, goes_on):
    silent = {"policy_kwargs": {"noisy_sigma": 0}, "learning_rate": 0}
    model = tiny_model(table_envs([[[(-1, 0)], [(-100, 0)]]]), search_updates=search_updates, **silent).learn(160)
    assert model.search.is_over and (model.replay_buffer.actions[6:20].std() > 0) == goes_on


def test_a_held_action_is_dropped_once_it_is_masked_or_its_episode_ends():
    np.random.seed(0)
    search, everything = EzGreedy(), np.ones((2000, 50), bool)
    for _ in range(20):
        allowed = np.random.random(everything.shape) < 0.5
        assert allowed[np.arange(2000), search.actions(allowed)].all()
    before = search.actions(everything)
    search.note(np.zeros(2000), np.ones(2000, bool), [{}] * 2000)
    assert (search.actions(everything) == before).mean() < 0.04


@pytest.mark.parametrize(
    ("table", "is_over"),
    [
        (flat(-0.1), False),  # Only timeouts.
        (flat(0, ends=True), False),  # Ending loses nothing.
        (flat(1, ends=True), True),
        ([[[(0, 0)], [(1, 0)]]], True),
    ],
)
def test_it_lasts_until_the_returns_can_differ(table, is_over):
    model = tiny_model(table_envs(table, 2, limit=5)).learn(60)
    assert model.search.is_over == reloaded(model).search.is_over == is_over


def test_the_steps_that_an_env_spends_on_resets_are_no_signal():
    class Timeouts(Counters):
        def step(self, actions):
            observations, rewards, over, never, info = super().step(actions)
            return observations, rewards, never, over, info

    assert not tiny_model(Timeouts()).learn(60).search.is_over


def test_a_loaded_buffer_with_rewards_in_it_ends_the_search(tmp_path):
    table = [[[(0, 0)], [(1, 0)]]]
    tiny_model(table_envs(table)).learn(40).save_replay_buffer(tmp_path / "buffer")
    model = tiny_model(table_envs(table))
    model.load_replay_buffer(tmp_path / "buffer")
    signals = model.search.signals
    model.load_replay_buffer(tmp_path / "buffer")
    assert model.search.is_over and model.search.signals == signals


@pytest.mark.parametrize(("exploration", "is_random"), [(None, True), ("greedy", False)])
def test_an_exploration_that_was_asked_for_is_kept(exploration, is_random):
    silent = {"policy_kwargs": {"noisy_sigma": 0}, "learning_rate": 0}
    model = tiny_model(table_envs(flat(0)), exploration=exploration, **silent).learn(160)
    assert (model.replay_buffer.actions[5:20].std() > 0) == is_random


def test_it_reaches_mountain_cars_goal():
    cars = gym.make_vec("MountainCar-v0", 128)
    model = RainbowDQN("MlpPolicy", cars, gradient_steps=0, stats_window_size=1000, seed=0).learn(128 * 600)
    assert max(episode["r"] for episode in model.ep_info_buffer) > -200 and model.search.is_over


def test_a_checkpoint_within_the_search_resumes_exactly(tmp_path):
    def model():
        return tiny_model(gym.make_vec("MountainCar-v0", 4, vectorization_mode="sync"), planned_timesteps=160)

    model().learn(80).save_checkpoint(tmp_path / "half")
    resumed = RainbowDQN.load_checkpoint(tmp_path / "half", model().env, "cpu").learn(80, reset_num_timesteps=False)
    whole = model().learn(160)
    assert not whole.search.is_over and np.array_equal(weights(resumed), weights(whole))
