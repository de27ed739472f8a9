import json
import os
import pickle
import re
import threading
import tracemalloc
import zipfile
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch as th
import toy_envs
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from toy_envs import reloaded, snakes, tiny_model, weights

from sb3_rainbow import (
    EvaluationCallback,
    GymnasiumVecEnv,
    PeriodicResetCallback,
    RainbowDQN,
    evaluate,
    load_pretrained,
)
from sb3_rainbow.pretrained import export_agent, import_agent
from sb3_rainbow.saving import old_tasks

FORMATS = sorted((Path(__file__).parents[2] / "data").glob("format-*"))


class CheckpointAt(BaseCallback):
    def __init__(self, steps, path):
        super().__init__()
        self.steps, self.path = steps, path

    def _on_rollout_start(self):
        if self.model.num_timesteps == self.steps:
            self.model.save_checkpoint(self.path)

    def _on_step(self):
        return True


def stacked_and_normalised():
    return VecNormalize(VecFrameStack(GymnasiumVecEnv(snakes(observation="features")), 2))


@pytest.mark.parametrize(
    ("make_env", "policy", "options"),
    [
        (snakes, "SnakePolicy", {}),
        (snakes, "SnakePolicy", {"noisy": False, "prioritized": False, "seed": None, "buffer_size": 160}),
        (snakes, "SnakePolicy", {"learning_starts": 400}),
        (snakes, "SnakePolicy", {"policy_kwargs": {}, "batch_size": 256, "gradient_steps": 2}),  # On two cores.
        (snakes, "SnakePolicy", {"use_masking": True, "head": "hl_gauss", "exploration": "softmax"}),
        (snakes, "SnakePolicy", {"replay_buffer_class": ReplayBuffer, "prioritized": False, "n_steps": 1}),
        (stacked_and_normalised, "MlpPolicy", {}),
        (lambda: "CartPole-v1", "MlpPolicy", {}),
        (lambda: gym.make_vec("CartPole-v1", 8), "MlpPolicy", {}),
    ],
)
def test_resume_is_exact(make_env, policy, options, tmp_path):
    path, model = tmp_path / "checkpoint.zip", tiny_model(make_env(), policy, **options)
    model.learn(800, [CheckpointAt(320, path), PeriodicResetCallback(13, last_layers=1)])
    resumed = RainbowDQN.load_checkpoint(path, make_env(), "cpu")
    assert (resumed.num_timesteps, resumed.remaining_timesteps) == (320, 480)
    resumed.learn(480, PeriodicResetCallback(13, last_layers=1), reset_num_timesteps=False)
    np.testing.assert_array_equal(weights(resumed), weights(model))


@pytest.mark.parametrize("is_stacked", [False, True])
def test_loading_a_checkpoint_holds_its_buffer_once(is_stacked, tmp_path):
    def make():
        env = GymnasiumVecEnv(gym.make_vec("Snake-20x20-v0", 256))
        return VecFrameStack(env, 2, "first") if is_stacked else env

    steps, path = 256 * 200, tmp_path / "checkpoint.zip"
    model = tiny_model(make(), buffer_size=steps, learning_starts=steps, gradient_steps=0).learn(steps)
    model.save_checkpoint(path)
    env = make()
    tracemalloc.start()
    resumed = RainbowDQN.load_checkpoint(path, env)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak - kept < 0.5 * 350 * steps
    th.testing.assert_close(resumed.replay_buffer.sample(99)[:6], model.replay_buffer.sample(99)[:6], atol=0, rtol=0)


def test_a_checkpoint_with_a_damaged_buffer_is_refused(tmp_path):
    path = tmp_path / "checkpoint.zip"
    tiny_model().learn(40).save_checkpoint(path)
    content = bytearray(path.read_bytes())
    content[zipfile.ZipFile(path).getinfo("observations.npy").header_offset + 400] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"checkpoint\.zip is truncated, damaged"):
        RainbowDQN.load_checkpoint(path, "CartPole-v1")


def test_tensors_that_were_pickled_on_a_card_load_on_a_cpu(tmp_path, monkeypatch):
    model = tiny_model().learn(40)
    with monkeypatch.context() as on_a_card:
        on_a_card.setattr("torch.serialization.location_tag", lambda storage: "cuda:0")
        model.save_checkpoint(tmp_path / "checkpoint", extra=th.ones(2))
    assert RainbowDQN.load_checkpoint(tmp_path / "checkpoint", "CartPole-v1", "cpu").checkpoint_extra.tolist() == [1, 1]


def test_evaluating_and_loading_do_not_disturb_a_run(tmp_path):
    undisturbed = weights(tiny_model(snakes(), "SnakePolicy").learn(400))
    evaluation = EvaluationCallback(every_timesteps=100, n_games=4, best_model_path=tmp_path / "best")
    np.testing.assert_array_equal(weights(tiny_model(snakes(), "SnakePolicy").learn(400, evaluation)), undisturbed)
    torch_state, numpy_state = th.get_rng_state(), np.random.get_state()[1]
    assert RainbowDQN.load(tmp_path / "best").replay_buffer is None
    assert th.equal(th.get_rng_state(), torch_state) and (np.random.get_state()[1] == numpy_state).all()


def test_an_env_that_cannot_be_saved_restarts_with_a_warning(tmp_path):
    class Forgetful(gym.envs.classic_control.CartPoleEnv, gym.utils.EzPickle):
        def __init__(self):
            super().__init__()
            self.handle = (each for each in ())  # No pickle can hold it.

    tiny_model(Forgetful()).learn(40).save_checkpoint(tmp_path / "checkpoint")
    with pytest.warns(UserWarning, match="not exact"):
        assert RainbowDQN.load_checkpoint(tmp_path / "checkpoint", Forgetful())._last_obs is None


def test_checkpoint_in_mid_step_is_refused(tmp_path):
    model = tiny_model()
    with pytest.raises(RuntimeError, match="_on_rollout_start"):
        model.learn(10, lambda *_: model.save_checkpoint(tmp_path / "checkpoint"))


@pytest.mark.parametrize("method", ["save", "save_checkpoint", "save_replay_buffer"])
def test_failed_write_leaves_the_old_file_whole(method, tmp_path, monkeypatch):
    model, path = (
        tiny_model(planned_timesteps=80).learn(40),
        tmp_path / ("file.pkl" if "buffer" in method else "file.zip"),
    )
    getattr(model, method)(path)
    before = path.read_bytes()

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        getattr(model.learn(40), method)(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before


def test_load_applies_changes_and_follows_the_number_of_envs(tmp_path):
    RainbowDQN("SnakePolicy", snakes(1), batch_size=17, head="categorical").save(tmp_path / "model")
    model, fresh = RainbowDQN.load(tmp_path / "model", snakes(512), gamma=0.5), RainbowDQN("SnakePolicy", snakes(512))
    assert (model.replay_buffer.gamma, model.batch_size, model.train_freq) == (0.5, 17, fresh.train_freq)
    assert RainbowDQN.load(tmp_path / "model", v_max=9).policy.head.support[-1] == 9
    with pytest.raises(TypeError, match="'gamma'"):
        RainbowDQN.load(tmp_path / "model", gama=0.5)
    with pytest.raises(ValueError, match="dueling=True"):
        RainbowDQN.load(tmp_path / "model", dueling=False)
    with pytest.raises(ValueError, match="no env"):
        RainbowDQN.load(tmp_path / "model").learn(10)


def test_damaged_and_foreign_models(tmp_path):
    tiny_model().save(tmp_path / "good.zip")
    good = (tmp_path / "good.zip").read_bytes()
    middle = len(good) // 2
    for content in (good[:middle], good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :], b"", b"text"):
        (tmp_path / "bad.zip").write_bytes(content)
        with pytest.raises(ValueError, match=r"bad\.zip is.* truncated"):
            RainbowDQN.load(tmp_path / "bad.zip")
    DQN("MlpPolicy", "CartPole-v1").save(tmp_path / "dqn")
    with pytest.raises(ValueError, match="not a RainbowDQN model"):
        RainbowDQN.load(tmp_path / "dqn")
    with zipfile.ZipFile(tmp_path / "future.zip", "w") as archive:
        archive.writestr("sb3_rainbow_format_version", "99")
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        RainbowDQN.load(tmp_path / "future")
    with pytest.raises(ValueError, match="not a checkpoint"):
        RainbowDQN.load_checkpoint(tmp_path / "good", "CartPole-v1")


@pytest.mark.parametrize(("saved", "wanted"), [(True, True), (True, False), (False, True)])
def test_fresh_agent_starts_from_anothers_buffer(saved, wanted, tmp_path):
    tiny_model(snakes(), "SnakePolicy", prioritized=saved).learn(400).save_replay_buffer(tmp_path / "buffer")
    model = tiny_model(snakes(), "SnakePolicy", prioritized=wanted, gamma=0.5, n_steps=1, train_freq=1)
    model.load_replay_buffer(tmp_path / "buffer")
    batch = model.replay_buffer.sample(64)
    assert model.replay_buffer.stored == 400 and (batch.discounts == 0.5).all() and (batch.weights == 1).all()
    assert model.learn(8)._n_updates == 1


def test_wrong_buffers_are_refused_and_the_own_one_kept(tmp_path):
    model, path = tiny_model(snakes(), "SnakePolicy").learn(80), tmp_path / "buffer.pkl"
    for env, message in ((snakes(width=7), "observation_space"), (snakes(4), "n_envs 4.*8")):
        tiny_model(env, "SnakePolicy").save_replay_buffer(path)
        with pytest.raises(ValueError, match=message):
            model.load_replay_buffer(path)
    for content, message in ((path.read_bytes()[:-9], "truncated"), (pickle.dumps([1]), "holds a list")):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            model.load_replay_buffer(path)
    assert model.replay_buffer.stored == 80


def test_exported_agent_plays_as_the_original(tmp_path):
    model, boards = tiny_model(snakes(), "SnakePolicy").learn(800), snakes().reset(seed=0)[0]
    export_agent(model, tmp_path / "agent")
    np.testing.assert_array_equal(
        import_agent(tmp_path / "agent", device="cpu").q_values(boards), model.q_values(boards)
    )


def test_every_format_version_has_a_fixture():
    from sb3_rainbow.common.files import FORMAT_VERSION

    assert [folder.name for folder in FORMATS] == [f"format-{n}" for n in range(1, FORMAT_VERSION + 1)]


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_files_of_every_format_version_open_whole(folder):
    expected, boards = json.loads((folder / "expected.json").read_text()), snakes().reset(seed=0)[0]
    model = RainbowDQN.load(folder / "run" / "model.zip", snakes())
    resumed = RainbowDQN.load_checkpoint(folder / "run" / "checkpoint.zip", snakes())
    model.load_replay_buffer(folder / "buffer.pkl")
    for each in (model, resumed, import_agent(folder / "agent")):
        np.testing.assert_allclose(each.q_values(boards), expected["q_values"], atol=1e-4)
    for each in (model, resumed):
        batch = each.replay_buffer.sample(16)
        assert batch.indices.tolist() == expected["indices"]
        assert batch.next_observations.flatten(1).argmax(1).tolist() == expected["next_heads"]
        assert each.beta == pytest.approx(expected["beta"])
        assert each.learn(each.remaining_timesteps, reset_num_timesteps=False).num_timesteps == 640


@pytest.mark.parametrize("name", ["rate0.001", "model.final", "v1.2e-4", "plain", "a.zip", "a.pkl"])
@pytest.mark.parametrize("order", [1, -1])
def test_files_of_different_kinds_never_share_a_path(name, order, tmp_path):
    model, path = tiny_model(planned_timesteps=999), tmp_path / name
    for steps in (40, 50):  # The second round must replace the first one's files.
        model.learn(steps - model.num_timesteps, reset_num_timesteps=False)
        for save in (model.save, model.save_replay_buffer, model.policy.save)[::order]:
            save(path)
    loaded = RainbowDQN.load(path, "CartPole-v1")
    loaded.load_replay_buffer(path)
    assert loaded.num_timesteps == loaded.replay_buffer.stored == 50 and len(list(tmp_path.iterdir())) == 3
    np.testing.assert_array_equal(model.policy.load(path, "cpu").parameters_to_vector(), weights(model))


@pytest.mark.parametrize("name", ["model.final", "run.v2.best", "weights.pth"])
def test_a_name_with_a_dot_gains_its_suffix_and_a_file_without_one_is_still_found(name, tmp_path):
    model, path = tiny_model().learn(40), tmp_path / name
    model.save(path)
    model.save_replay_buffer(path)
    assert sorted(each.name for each in tmp_path.iterdir()) == [f"{name}.pkl", f"{name}.zip"]
    (tmp_path / f"{name}.zip").rename(path)
    assert RainbowDQN.load(path).num_timesteps == 40
    model.learn(10, reset_num_timesteps=False).save(path)
    assert RainbowDQN.load(path).num_timesteps == 50


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions")
def test_saving_over_a_file_keeps_its_permissions(tmp_path):
    model, path = tiny_model(), tmp_path / "private.zip"
    model.save(path)
    path.chmod(0o640)
    model.save(path)
    assert path.stat().st_mode & 0o777 == 0o640


def test_numpy_numbers_and_tuples_come_back(tmp_path):
    arguments = {"optimizer_kwargs": {"eps": np.float32(0.5), "betas": (np.float64(0.25), 0.75)}}
    model = tiny_model(policy_kwargs=arguments, learning_rate=lambda left: np.float32(left), batch_size=np.int64(8))
    model.notes = {1: (2, 3)}
    model.learn(40).save(tmp_path / "model")
    for loaded in (RainbowDQN.load(tmp_path / "model", policy_kwargs=arguments), reloaded(model)):
        group = loaded.policy.optimizer.param_groups[0]
        assert (group["eps"], group["betas"], loaded.notes) == (0.5, (0.25, 0.75), {1: (2, 3)})
    loaded.set_parameters(tmp_path / "model")


def test_damaged_and_unwritable_files_are_named(tmp_path):
    model = tiny_model().learn(40)
    model.policy.save(tmp_path / "policy"), model.save_replay_buffer(tmp_path / "buffer")
    export_agent(model, tmp_path / "a"), export_agent(model, tmp_path / "b")
    loaders = {"policy": model.policy.load, "buffer.pkl": model.load_replay_buffer}
    loaders |= dict.fromkeys(("a.json", "b.npz"), lambda path: import_agent(path.with_suffix("")))
    for name, load in loaders.items():
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:200])
        with pytest.raises(ValueError, match=re.escape(f"{name} is truncated")):
            load(tmp_path / name)
    (tmp_path / "folder.zip").mkdir()
    for path in (tmp_path / "a.json" / "model.zip", tmp_path / "folder.zip"):
        with pytest.raises(OSError, match=re.escape(f"Cannot write {path}")):
            model.save(path)


def test_a_value_that_cannot_be_saved_or_loaded_is_named(monkeypatch, tmp_path):
    model = tiny_model(learning_rate=toy_envs.constant_rate)
    model.lock = threading.Lock()
    with pytest.raises(TypeError, match=r"exclude=\['lock'\]"):
        model.save(tmp_path / "model")
    model.save(tmp_path / "model", exclude=["lock"])
    monkeypatch.delattr("toy_envs.constant_rate")
    with pytest.raises(ValueError, match=r"learning_rate in .*model.*custom_objects"):
        RainbowDQN.load(tmp_path / "model")
    assert RainbowDQN.load(tmp_path / "model", custom_objects={"learning_rate": 0.5}).learning_rate == 0.5


def test_a_shipped_agent_keeps_its_skill_when_trained_further():
    model = load_pretrained("Snake-10x10-v0", gym.make_vec("Snake-10x10-v0", 256), seed=0, batch_size=128)
    assert model.batch_size == 128 and evaluate(model.learn(60_000), n_games=32).noise_off.mean > 85


def test_bytecode_from_another_python_is_never_run(tmp_path, monkeypatch):
    def make():
        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: 2 * reward)

    model = tiny_model(make()).learn(40)
    model.learning_rate = lambda progress: 0.5
    model.save(tmp_path / "rate")
    assert RainbowDQN.load(tmp_path / "rate").task.problem is None
    monkeypatch.setattr("sb3_rainbow.saving.archives._THIS_PYTHON", "Python: 4.0.")
    with pytest.raises(ValueError, match=r"learning_rate.*another version of Python.*custom_objects"):
        RainbowDQN.load(tmp_path / "rate")
    assert "another version" in RainbowDQN.load(tmp_path / "rate", custom_objects={"learning_rate": 0.1}).task.problem


def test_a_checkpoint_from_another_python_resumes_exactly_with_the_new_lambdas(tmp_path, monkeypatch):
    def make(note):
        env = gym.wrappers.NormalizeReward(gym.make("CartPole-v1"))
        return gym.wrappers.TransformReward(env, lambda reward: note(reward) or 2 * reward)

    seen = []
    model = tiny_model(make(lambda reward: None), learning_rate=lambda progress: 0.01, planned_timesteps=80).learn(40)
    model.save_checkpoint(tmp_path / "run")
    model.learn(40, reset_num_timesteps=False)
    monkeypatch.setattr("sb3_rainbow.saving.archives._THIS_PYTHON", "Python: 4.0.")
    rate = {"learning_rate": lambda progress: 0.01}
    resumed = RainbowDQN.load_checkpoint(tmp_path / "run", make(seen.append), custom_objects=rate)
    resumed.learn(40, reset_num_timesteps=False)
    assert len(seen) == 40
    np.testing.assert_array_equal(weights(resumed), weights(model))


def test_a_wrapper_of_format_3_that_hides_another_pythons_code_is_not_restored_in_part():
    old, new = (make_vec_env("CartPole-v1", 1) for _ in range(2))
    old.envs[0].hidden = {"count": 3, "rule": lambda: 1}
    games = ("envs", cloudpickle.dumps(old.envs))
    state = {"layers": [("DummyVecEnv", {})], "games": games, "has_foreign_code": True}
    with pytest.warns(UserWarning, match="start anew"):
        assert not old_tasks.restore_env(new, state)


@pytest.mark.parametrize("hidden", [[lambda: 1], type("Local", (), {"method": lambda self: 1})()])
def test_games_that_hide_another_pythons_code_start_anew(hidden, tmp_path, monkeypatch):
    env = gym.make("CartPole-v1")
    env.unwrapped.hidden = hidden
    tiny_model(env).learn(40).save_checkpoint(tmp_path / "run")
    monkeypatch.setattr("sb3_rainbow.saving.archives._THIS_PYTHON", "Python: 4.0.")
    with pytest.warns(UserWarning, match="start anew"):
        resumed = RainbowDQN.load_checkpoint(tmp_path / "run", gym.make("CartPole-v1"))
    assert resumed.replay_buffer.size() == 40 and resumed.learn(10, reset_num_timesteps=False).num_timesteps == 50
