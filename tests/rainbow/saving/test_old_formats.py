"""Files that each released format wrote open whole, and train on."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch as th
from format_cases import CASES, FIRST_FORMAT, WITH_CHECKPOINTS, observations_for
from toy_envs import snakes, tiny_model, weights

from sb3_rainbow import PeriodicResetCallback, RainbowDQN
from sb3_rainbow.common.files import FORMAT_VERSION
from sb3_rainbow.envs import make_vector_env
from sb3_rainbow.experiments.runs.fine_tuning import StartModel, create_run
from sb3_rainbow.networks import BoardCNN
from sb3_rainbow.saving import models

DATA = Path(__file__).parents[2] / "data"


def in_every_format(names):
    cases = [
        pytest.param(DATA / f"format-{version}" / "more", name, id=f"{version}-{name}")
        for name in names
        for version in range(FIRST_FORMAT.get(name, 1), FORMAT_VERSION + 1)
    ]
    return pytest.mark.parametrize(("folder", "name"), cases)


def assert_is_whole(model, folder, name):
    expected, batch = json.loads((folder / "expected.json").read_text())[name], model.replay_buffer.sample(8)
    np.testing.assert_allclose(
        model.q_values(observations_for(model.observation_space)), expected["q_values"], atol=1e-4
    )
    assert batch.indices.tolist() == expected["indices"]
    assert batch.rewards.flatten().tolist() == pytest.approx(expected["rewards"])
    assert (model.beta, model.exploration_rate) == pytest.approx((expected["beta"], expected["exploration_rate"]))
    assert model.search.is_over == expected.get("search_is_over", name != "searching")
    assert model.cut_n_steps == expected.get("cut_n_steps", False)
    assert (model.n_updates, model.num_timesteps) == (expected["updates"], expected["steps"])
    assert max(int(state["step"]) for state in model.policy.optimizer.state.values()) == expected["updates"]


@in_every_format(CASES)
def test_models_buffers_and_policies(folder, name):
    model = RainbowDQN.load(folder / f"{name}.zip", CASES[name][0](), "cpu")
    model.load_replay_buffer(folder / f"{name}.pkl")
    assert_is_whole(model, folder, name)
    alone = model.policy_class.load(folder / f"{name}.pth", "cpu")
    inputs = alone.obs_to_tensor(observations_for(model.observation_space))[0]
    assert th.equal(alone(inputs), model.policy(inputs))
    resets = PeriodicResetCallback(1000)
    model.learn(model.remaining_timesteps, resets, reset_num_timesteps=False)
    assert model.num_timesteps == 160 and resets.n_resets == (model.n_envs == 1)


@pytest.mark.filterwarnings("error:This env's games")  # Python 3.11 wrote these, and some hold its lambdas.
@in_every_format([*WITH_CHECKPOINTS, "CartPole-v1", "Blackjack-v1"])
def test_checkpoints(folder, name):
    is_run = name not in CASES
    path = folder / name / "checkpoint.zip" if is_run else folder / f"{name}-checkpoint.zip"
    model = RainbowDQN.load_checkpoint(path, make_vector_env(name, 2) if is_run else CASES[name][0](), "cpu")
    assert_is_whole(model, folder, name)
    assert name != "normalised" or model.env.obs_rms.count > 80
    model.learn(model.remaining_timesteps, reset_num_timesteps=False)
    assert model.num_timesteps == (200 if is_run else 160)


@pytest.mark.parametrize("version", [2, 3, 4])
def test_a_body_of_the_users_gains_no_argument_of_the_default_ones(version):
    body = {"features_extractor_class": BoardCNN, "features_extractor_kwargs": {"features_dim": 4}}
    model = tiny_model(snakes(), "CnnPolicy", policy_kwargs=body)
    archive = models.archive_of(model)._replace(version=version)
    del archive.data["search"]
    assert np.array_equal(weights(models.from_archive(RainbowDQN, archive, "cpu", {})), weights(model))


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_new_run_starts_from_a_snake_model_whose_default_head_was_c51(version, tmp_path):
    old = DATA / f"format-{version}" / "more" / "snake.zip"
    start = StartModel("old", RainbowDQN.load(old, device="cpu"))
    env = {"env": "Snake-6x6-v0", "env_kwargs": {"observation": "planes", "actions": "absolute"}}
    folder = create_run(tmp_path / "run", start, None, env, "cpu")
    boards = observations_for(start.model.observation_space)
    np.testing.assert_allclose(RainbowDQN.load(folder.model).q_values(boards), start.model.q_values(boards), atol=1e-6)
