import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from toy_envs import snakes, tiny_model, weights

from sb3_rainbow import PeriodicResetCallback, RainbowDQN, SnakeExtractor, evaluate
from sb3_rainbow.buffers.codecs import ArrayCodec
from sb3_rainbow.targets import Networks

pytestmark = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a CUDA card")


def test_view_matches_the_cpus():
    env = gym.make_vec("Snake-20x20-v0", 256)
    boards, extractor = th.from_numpy(env.reset(seed=0)[0]), SnakeExtractor(env.single_observation_space)
    th.testing.assert_close(extractor(boards), extractor.cuda()(boards.cuda()).cpu())


def test_boards_cross_packed(monkeypatch):
    def unpacked_on_the_cpu(*_):
        raise AssertionError

    monkeypatch.setattr(ArrayCodec, "decode", unpacked_on_the_cpu)
    env = snakes()
    model, boards = tiny_model(env, "SnakePolicy", device="cuda").learn(200), env.reset()[0]
    assert model.replay_buffer.sample(4).observations.is_cuda
    np.testing.assert_array_equal(model.policy.obs_to_tensor(boards)[0].cpu(), boards)


@pytest.mark.parametrize("distributional", [True, False])
def test_graph_replays_give_the_eager_result(distributional):
    options = {"device": "cuda", "noisy": False, "distributional": distributional, "exploration_final_eps": 1.0}
    eager, graphed = (
        tiny_model(snakes(), "SnakePolicy", cuda_graph=graph, prioritized=False, **options).learn(
            1600, PeriodicResetCallback(20, last_layers=1)
        )
        for graph in (False, True)
    )
    np.testing.assert_allclose(weights(graphed), weights(eager), atol=2e-3)


def test_graph_replays_draw_fresh_noise():
    model = tiny_model(snakes(), "SnakePolicy", device="cuda", cuda_graph=True, learning_rate=0).learn(400)
    lesson = model._lesson(16, Networks(model.policy, model.policy.q_net))
    assert not th.equal(model._update(lesson), model._update(lesson))


def test_an_update_never_waits_for_the_card():
    model = tiny_model(snakes(), "SnakePolicy", device="cuda").learn(200)
    lesson = model._lesson(16, Networks(model.policy, model.policy.q_net))
    th.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as waits:
            warnings.simplefilter("always")
            model._update(lesson)
    finally:
        th.cuda.set_sync_debug_mode("default")
    assert not waits


@pytest.mark.parametrize(
    ("make_env", "policy"), [(snakes, "SnakePolicy"), (snakes, "CnnPolicy"), (lambda: "FrozenLake-v1", "MlpPolicy")]
)
def test_files_move_between_devices(make_env, policy, tmp_path):
    model = tiny_model(make_env(), policy, device="cuda", cuda_graph=True, planned_timesteps=900).learn(300)
    for device in ("cpu", "cuda"):
        model.save_checkpoint(tmp_path / "checkpoint")
        before, model = weights(model), RainbowDQN.load_checkpoint(tmp_path / "checkpoint", make_env(), device)
        np.testing.assert_array_equal(weights(model), before)
        assert not np.array_equal(weights(model.learn(280, reset_num_timesteps=False)), before)


def test_resume_is_exact(tmp_path):
    model = tiny_model(snakes(), "SnakePolicy", device="cuda", planned_timesteps=800).learn(400)
    model.save_checkpoint(tmp_path / "checkpoint")
    unbroken = weights(model.learn(400, reset_num_timesteps=False))
    resumed = RainbowDQN.load_checkpoint(tmp_path / "checkpoint", snakes(), "cuda")
    np.testing.assert_array_equal(weights(resumed.learn(400, reset_num_timesteps=False)), unbroken)


def test_snake_learns():
    model = RainbowDQN("SnakePolicy", gym.make_vec("Snake-6x6-v0", 256), seed=0, device="cuda").learn(300_000)
    assert evaluate(model).noise_on.mean > 5
