import copy
import itertools
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from toy_envs import Sampled, Table, reloaded, snakes, tiny_model, weights

from sb3_rainbow import GymnasiumVecEnv, HoldThenDecay, PrioritizedReplayBuffer, RainbowDQN
from sb3_rainbow.heads import Returns
from sb3_rainbow.learner import Minibatch
from sb3_rainbow.networks import Noise, NoisyLinear

PARTS = ["double", "dueling", "noisy", "distributional", "prioritized", "n_steps"]


def test_all_64_combinations_train_differently_save_and_load():
    results, boards = set(), snakes().reset(seed=0)[0]
    for switches in itertools.product([False, True], repeat=6):
        options = dict(zip(PARTS, switches, strict=True)) | {"n_steps": 3 if switches[-1] else 1}
        model = tiny_model(snakes(), "SnakePolicy", learning_rate=0.03, target_update_gradient_steps=999, **options)
        with th.no_grad():  # Double Q only shows where the two networks disagree.
            model.policy.q_net_target.output_layer.weight.neg_()
        before = weights(model)
        values = model.learn(240).q_values(boards)
        assert np.isfinite(values).all() and not np.array_equal(weights(model), before)
        twin = reloaded(model)
        assert {name: getattr(twin, name) for name in PARTS} == options
        np.testing.assert_array_equal(twin.q_values(boards), values)
        results.add(values.tobytes())
    assert len(results) == 64


IMAGE = spaces.Box(0, 255, (12, 12, 3), np.uint8)


@pytest.mark.parametrize(
    ("policy", "space"),
    [
        ("CnnPolicy", spaces.Box(0, 255, (84, 84, 4), np.uint8)),
        ("CnnPolicy", IMAGE),
        ("CnnPolicy", spaces.Box(0, 1, (7, 4, 9), np.uint8)),
        ("MlpPolicy", spaces.Discrete(5, start=-2)),
        ("MlpPolicy", spaces.MultiDiscrete([2, 3], start=[4, -1])),
        ("MlpPolicy", spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, -1]])),
        ("MlpPolicy", spaces.MultiBinary((2, 3))),
        ("MlpPolicy", spaces.Box(0, 1, ())),
        ("MlpPolicy", spaces.Box(0, 9, (2, 2), np.uint16)),
        ("MlpPolicy", spaces.Box(0, 9, (2,), np.float64)),
        ("MlpPolicy", spaces.Box(0, 1, (3,), bool)),
        ("MultiInputPolicy", spaces.Dict(a=spaces.Box(0, 1, ()), b=spaces.MultiDiscrete([[2], [3]]))),
        ("MultiInputPolicy", spaces.Dict(image=IMAGE, kind=spaces.Discrete(3, start=1), x=spaces.Box(-1, 1, (2,)))),
    ],
    ids=str,
)
@pytest.mark.parametrize("vector", [False, True])
def test_observation_spaces(policy, space, vector):
    env = gym.vector.SyncVectorEnv([lambda: Sampled(space)] * 2) if vector else Sampled(space)
    model, observation = tiny_model(env, policy, buffer_size=100).learn(48), space.sample()
    assert model._n_updates > 0
    assert model.predict(observation)[0].shape == ()
    assert model.q_values(observation).shape == (1, 2)
    np.testing.assert_array_equal(reloaded(model).q_values(observation), model.q_values(observation))


def test_vec_normalize_and_frame_stack():
    stacked = VecFrameStack(GymnasiumVecEnv(snakes(observation="features", max_episode_steps=3)), 2)
    env = VecNormalize(stacked)
    buffer = tiny_model(env, n_steps=1).learn(200).replay_buffer
    raw = buffer.sample(500)
    assert set(raw.rewards.flatten().tolist()) == {-1, 0, 1}
    assert th.equal(raw.next_observations[:, :11], raw.observations[:, 11:])
    assert buffer.sample(500, env).observations.min() < 0
    with pytest.raises(ValueError, match="VecNormalize last"):
        tiny_model(VecFrameStack(VecNormalize(GymnasiumVecEnv(snakes(observation="features"))), 2)).learn(50)


def test_sb3s_callbacks_and_progress_bar(tmp_path):
    evaluation = EvalCallback(GymnasiumVecEnv(snakes(2)), eval_freq=10, best_model_save_path=tmp_path, verbose=0)
    model = tiny_model(snakes(), "SnakePolicy")
    model.learn(200, [evaluation, CheckpointCallback(10, tmp_path, save_replay_buffer=True)], progress_bar=True)
    assert RainbowDQN.load(tmp_path / "rl_model_160_steps").num_timesteps == 160
    assert np.isfinite(evaluation.best_mean_reward) and (tmp_path / "best_model.zip").exists()


@pytest.mark.parametrize("noise", [True, False])
def test_each_game_explores_on_its_own(noise):
    model, same = (
        tiny_model(**{} if noise else {"noisy": False, "exploration_initial_eps": 0.5}),
        np.zeros((2000, 4), np.float32) + 0.1,
    )
    assert len(set(model.predict(same, deterministic=True)[0].tolist())) == 1
    assert 0.1 < model.predict(same)[0].mean() < 0.9


def test_updates_draw_fresh_independent_noise(monkeypatch):
    model, draws, forward = tiny_model().learn(40), [], NoisyLinear.forward
    monkeypatch.setattr(NoisyLinear, "forward", lambda *args: draws.extend(args[2]) or forward(*args))
    model.train(gradient_steps=8, batch_size=7)
    assert len({row.numpy().tobytes() for row in draws}) == 8 * 3 * 2  # Updates, passes, layers.


@pytest.mark.parametrize("distributional", [True, False])
def test_importance_weights_scale_gradients_and_not_priorities(distributional):
    model = tiny_model(noisy=False, distributional=distributional, learning_rate=0, max_grad_norm=1e9).learn(40)
    policy, inputs, results = model.policy, th.randn(8, 4), []
    targets = policy.head.encode(Returns(th.rand(8, 1), th.ones(8, 1)))
    for weight in (1.0, 0.1):
        result = model.learner.update(Minibatch(inputs, th.arange(8) % 2, targets, th.full((8,), weight), Noise()))
        results.append((result.priorities, policy.q_net.output_layer.weight.grad.clone()))
    assert th.equal(results[0][0], results[1][0])
    th.testing.assert_close(0.1 * results[0][1], results[1][1])


def test_importance_weights_are_normalised_within_each_updates_batch(monkeypatch):
    model, seen = tiny_model(gradient_steps=4, alpha=1).learn(60), []
    update = model.learner.update
    monkeypatch.setattr(model.learner, "update", lambda batch: seen.append(batch.weights) or update(batch))
    model.train(16, 4)
    assert [each.max() for each in seen] == [1] * 16 and min(each.min() for each in seen) < 0.9


@pytest.mark.parametrize(("double", "next_value"), [(True, 2.0), (False, 7.0)])
def test_double_q_lets_the_online_network_choose(double, next_value):
    plain = {"noisy": False, "dueling": False, "distributional": False}
    model = tiny_model(double=double, learning_rate=0, alpha=1, target_update_gradient_steps=4, **plain).learn(32)
    with th.no_grad():
        for network, values in ((model.policy.q_net, [1.0, 0.0]), (model.policy.q_net_target, [2.0, 7.0])):
            network.output_layer.weight.zero_()
            network.output_layer.bias.copy_(th.tensor(values))
    batch = copy.deepcopy(model.replay_buffer).sample(32)
    errors = batch.rewards + batch.discounts * (1 - batch.dones) * next_value - (batch.actions == 0).float()
    model.train(1, 32)
    np.testing.assert_allclose(model.replay_buffer.tree.leaves[batch.indices], errors.abs().flatten(), atol=1e-4)


def test_target_updates_count_gradient_steps():
    model = tiny_model(snakes(), "SnakePolicy", target_update_gradient_steps=5, gradient_steps=0).learn(80)
    synced = []
    for _ in range(10):
        model.train(1, 8)
        synced.append(th.equal(model.policy.q_net.output_layer.weight, model.policy.q_net_target.output_layer.weight))
    assert synced == ([False] * 4 + [True]) * 2


def learn_noting_beta(model, betas, steps, **kwargs):
    return model.learn(steps, lambda *_: betas.append(model.beta) or True, **kwargs)


@pytest.mark.parametrize(("n_envs", "steps"), [(1, 1500), (7, 1999), (2048, 2048 * 30)])
def test_beta_anneals_over_exactly_the_updates_of_a_declared_budget(n_envs, steps):
    env, betas = snakes(n_envs, observation="features"), []
    model = RainbowDQN("MlpPolicy", env, batch_size=8, planned_timesteps=steps, target_update_gradient_steps=7)
    learn_noting_beta(model, betas, steps)
    assert model.beta_horizon == model._n_updates > 0
    assert betas[0] == 0.4 and betas == sorted(betas) and betas[-1] < model.beta == 1
    assert model.replay_buffer.beta == pytest.approx(1 - 0.6 / model._n_updates)


@pytest.mark.parametrize("reset", [False, True])
def test_chunks_with_a_declared_budget_follow_one_schedule(reset):
    expected, betas = [], []
    whole = learn_noting_beta(tiny_model(snakes(), "SnakePolicy", planned_timesteps=480), expected, 480)
    chunked = tiny_model(snakes(), "SnakePolicy", planned_timesteps=480)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(20):  # Each chunk is shorter than the warm-up.
            learn_noting_beta(chunked, betas, 24, reset_num_timesteps=reset)
    assert betas == expected
    assert reset or np.array_equal(weights(whole), weights(chunked))


def test_extending_a_finished_run_says_what_happens_to_a_schedule():
    model, betas = tiny_model(noisy=False, planned_timesteps=100, learning_rate=HoldThenDecay(0.1)).learn(100), []
    with pytest.warns(UserWarning, match=r"schedule starts over.*planned_timesteps"):
        learn_noting_beta(model, betas, 100, reset_num_timesteps=False)
    assert set(betas) == {1} and model.exploration_rate == pytest.approx(0.05)


@pytest.mark.parametrize("more", [200, 900])
def test_resumed_run_keeps_its_horizon_or_stretches_it_without_falling(more):
    model = tiny_model(planned_timesteps=400)
    model.learn(400, lambda *_: model.num_timesteps <= 200)
    twin, betas = reloaded(model, "CartPole-v1"), []
    learn_noting_beta(twin, betas, more, reset_num_timesteps=False)
    assert betas[0] == model.beta < 1 and betas == sorted(betas) and betas[-1] <= 1
    assert twin.beta_horizon == twin._n_updates and (more > 200 or twin.beta_horizon == model.beta_horizon)


def test_early_explicit_horizon_is_obeyed_with_a_warning():
    model, betas = tiny_model(beta_anneal_steps=5, train_freq=1), []
    with pytest.warns(UserWarning, match=r"5 ends 5.0%.*100 gradient steps \(132 transitions / 1 envs"):
        learn_noting_beta(model, betas, 132)
    assert betas[37] == max(betas) == 1 > betas[36]


def test_stopping_or_restarting_never_joins_unrelated_states():
    model = tiny_model(gym.make_vec("CartPole-v1", 2), n_steps=1, planned_timesteps=1000)
    model.learn(100, lambda *_: model.num_timesteps < 14)
    model.learn(14, reset_num_timesteps=False).learn(14)
    batch = model.replay_buffer.sample(1000)
    th.testing.assert_close(batch.next_observations[:, 0], batch.observations[:, 0] + 0.02 * batch.observations[:, 1])


def test_an_env_that_a_callback_sets_is_the_one_that_is_stepped():
    def switch(*_):
        if model.num_timesteps == 20:
            model.set_env(second, force_reset=False)
        return True

    model, second = tiny_model(Table([[[(1, 0)]]])), Table([[[(2, 0)]]])
    second.reset()
    second = DummyVecEnv([lambda env=second: env])
    assert model.learn(50, switch).replay_buffer.rewards[:50, 0].tolist() == [1] * 20 + [2] * 30


@pytest.mark.parametrize("is_replaced", [False, True])
def test_work_in_progress_does_not_outlive_its_buffer(is_replaced):
    model = tiny_model().learn(100)
    if is_replaced:
        model.replay_buffer = tiny_model(gradient_steps=0).learn(100).replay_buffer
    else:
        model.replay_buffer.reset()
    model.learn(1 if is_replaced else 33, reset_num_timesteps=False)
    assert model.n_updates > 68 and (not is_replaced or set(model.replay_buffer.tree.leaves[:101]) == {1})


def test_beta_starts_low_when_priorities_are_turned_on_later():
    model = tiny_model(prioritized=False).learn(40)
    model.prioritized = True
    assert model.learn(10, reset_num_timesteps=False).beta == pytest.approx(0.4, abs=0.001)


def test_seeds_repeat_and_neighbouring_seeds_share_no_games():
    first, again = (weights(tiny_model(snakes(), "SnakePolicy").learn(200)) for _ in range(2))
    np.testing.assert_array_equal(first, again)
    seeds = [set(tiny_model(snakes(2048), "SnakePolicy", seed=seed, buffer_size=4096).env._seeds) for seed in (0, 1)]
    assert not seeds[0] & seeds[1] and min(seeds[0] | seeds[1]) > 10**9


def test_logs_are_complete_and_few():
    class Rows(list, KVWriter):
        def write(self, key_values, key_excluded, step=0):
            self.append(dict(key_values))

    model, rows = RainbowDQN("MlpPolicy", snakes(2048, observation="features"), gradient_steps=2, batch_size=64), Rows()
    model.set_logger(Logger(None, [rows]))
    model.learn(2048 * 150)
    assert 100 <= len(rows) <= 110
    names = ["beta", "grad_norm", "sigma_0", "sigma_1", "clipped_low", "clipped_high", "priority_p95", "v_max", "loss"]
    names += ["q_mean", "td_error", "learning_rate"]
    assert {f"train/{name}" for name in names} | {"rollout/live_rew_mean"} <= {key for row in rows for key in row}
    assert rows[-1]["train/replay_ratio"] == 2 * 64 / 2048
    assert len(model.ep_info_buffer) == 2048


def test_custom_buffer_gets_the_models_settings_and_callers_dicts_stay_as_they_are():
    class Mine(PrioritizedReplayBuffer):
        pass

    arguments = {"alpha": 0.9}
    buffer = tiny_model(replay_buffer_class=Mine, replay_buffer_kwargs=arguments, n_steps=5, gamma=0.7).replay_buffer
    assert (type(buffer), buffer.alpha, buffer.n_steps, buffer.gamma, arguments) == (Mine, 0.9, 5, 0.7, {"alpha": 0.9})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "Pendulum-v1"}, "Discrete action space.*SAC"),
        ({"policy": "Rainbow"}, "'Rainbow'.*MlpPolicy"),
        ({"policy": "CnnPolicy"}, "use MlpPolicy"),
        ({"prioritised": True}, "'prioritised'.*'prioritized'"),
        ({"target_update_interval": 100, "target_update_gradient_steps": 5}, "give only one"),
        ({"policy_kwargs": {"net_arc": [8]}}, "'net_arch'"),
        ({"policy_kwargs": {"dueling": False}}, "own arguments"),
        ({"gamma": 1.5}, "gamma=1.5"),
        ({"n_steps": 0}, "n_steps=0"),
        ({"double": "false"}, "double='false'"),
        ({"learning_rate": float("nan")}, "learning_rate=nan"),
        ({"replay_buffer_class": ReplayBuffer}, "PrioritizedReplayBuffer"),
        ({"replay_buffer_class": PrioritizedReplayBuffer, "prioritized": False}, "prioritized=False"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tiny_model(**arguments)


def test_nan_reward_stops_training_with_the_model_intact():
    rewards = itertools.chain([1.0] * 60, [np.nan])
    model = tiny_model(gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: next(rewards)))
    with pytest.raises(ValueError, match="reward nan"):
        model.learn(100)
    assert np.isfinite(weights(model)).all() and model.replay_buffer.stored == 60
