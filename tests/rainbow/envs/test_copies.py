"""The task is a true copy of every training env. Each env here has a score that its settings fix."""

import io
import os
import threading
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle
from gymnasium.wrappers import vector
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecFrameStack, VecNormalize
from toy_envs import Clock, cue_model, reloaded, snakes, tiny_model

from sb3_rainbow import GymnasiumVecEnv, RainbowDQN, Task, evaluate
from sb3_rainbow.pretrained import export_agent, import_agent
from snake_gym.curricula import SizeCurriculum

CLOCK = "toy/Clock-v0"


class EzClock(Clock, EzPickle):
    def __init__(self, handle=False):
        Clock.__init__(self)
        EzPickle.__init__(self, handle)
        self.handle = (each for each in ()) if handle else None


class ReducedClock(Clock):
    def __reduce__(self):
        return ReducedClock, ()


def configured(env, duration):
    env.unwrapped.config["duration"] = duration
    return env


def scores(model, env=None, n_games=4):
    return evaluate(model, env, n_games).noise_off.scores.tolist()


@pytest.mark.parametrize("make", [lambda: gym.make(CLOCK), Clock, EzClock, ReducedClock])
def test_an_env_that_was_configured_after_it_was_made(make):
    model = tiny_model(configured(make(), 5)).learn(12)
    assert scores(model) == scores(reloaded(model)) == [5] * 4


def test_the_task_follows_later_changes_even_of_an_env_from_an_id():
    model = tiny_model(CLOCK)
    configured(model.get_env().envs[0], 7)
    assert scores(model) == scores(reloaded(model)) == [7] * 4


def test_a_constructor_that_draws_its_task(tmp_path):
    env = gym.make(EnvSpec("Drawn-v0", lambda: Clock(2 + os.urandom(1)[0] % 4)))
    model = tiny_model(env)
    assert scores(model) == scores(reloaded(model)) == [env.unwrapped.config["duration"]] * 4
    export_agent(model, tmp_path / "agent")
    with pytest.raises(ValueError, match="pass env="):
        import_agent(tmp_path / "agent")


def test_frozen_lake_keeps_its_random_map():
    env = gym.make("FrozenLake-v1", map_name=None)
    assert (reloaded(tiny_model(env)).task.make_single().unwrapped.desc == env.unwrapped.desc).all()


@pytest.mark.parametrize("kind", [DummyVecEnv, gym.vector.SyncVectorEnv])
def test_training_envs_that_differ_share_the_games_equally(kind):
    model = tiny_model(kind([lambda duration=duration: Clock(duration) for duration in (2, 3, 4)]))
    assert scores(model, n_games=42) == scores(reloaded(model), n_games=42) == [2, 3, 4] * 14


def test_copies_do_not_all_replay_a_generator_that_no_seed_reaches():
    class Unseeded(Clock):
        def __init__(self):
            super().__init__()
            self.own_generator = np.random.default_rng(0)

        def reset(self, **options):
            self.config["duration"] = self.own_generator.integers(1, 50)
            return super().reset(**options)

    model = tiny_model(Unseeded())
    method = Unseeded.reset
    assert len(set(scores(model, n_games=16))) > 5
    assert Unseeded.reset is method


def test_a_part_that_cannot_be_copied_is_refused_unless_the_user_gave_an_id():
    with pytest.raises(ValueError, match="pass env="):
        evaluate(tiny_model(EzClock(handle=True)))
    gym.register("toy/Handle-v0", EzClock, kwargs={"handle": True})
    model = tiny_model("toy/Handle-v0")
    assert scores(model) == scores(reloaded(model)) == [30] * 4
    del gym.registry["toy/Handle-v0"]


def test_an_env_that_refers_to_its_model_is_refused_and_still_saves():
    env = Clock()
    env.opponent = tiny_model(env)
    with pytest.raises(ValueError, match=r"refers to a model.*pass env="):
        evaluate(reloaded(env.opponent))


def test_an_env_that_has_rendered_and_holds_a_lock():
    pytest.importorskip("pygame")
    env = gym.make("CartPole-v1", render_mode="human", max_episode_steps=3)
    env.unwrapped.lock = threading.Lock()
    model = tiny_model(env).learn(2)
    assert scores(reloaded(model)) == [3] * 4
    assert model.task.make_single().render_mode is None
    assert env.unwrapped.screen.get_size() == (600, 400)  # Closing the copies left its window open.
    env.close()


def test_arguments_change_only_a_task_that_an_id_describes():
    task = tiny_model(gym.make(CLOCK, max_episode_steps=9)).learn(12).task
    assert task.changed(duration=4).kwargs == {"duration": 4, "max_episode_steps": 9}
    with pytest.raises(ValueError, match="pass env="):
        tiny_model(configured(gym.make(CLOCK), 5)).task.changed(max_episode_steps=9)


def test_a_native_vector_env_is_played_as_it_was_changed():
    env = gym.make_vec("CartPole-v1", 4)
    assert not tiny_model(env).learn(40).task.is_copied
    env.max_episode_steps = 3
    assert scores(reloaded(tiny_model(env))) == [3] * 4


def test_snake_is_saved_as_its_arguments():
    model = tiny_model(SizeCurriculum(gym.make_vec("Snake-20x20-v0", 2048, width=12), [6, 12]), buffer_size=4096)
    assert model.task == Task("Snake-20x20-v0", {"width": 12}, sb3_wrappers=[])
    assert len(model.task.saved()["compressed"]) < 1000


def test_snakes_boards_are_the_users_sizes_and_not_a_curriculums():
    env = snakes(2)
    env.set_sizes([5, 5])
    wrapped = vector.TransformReward(SizeCurriculum(snakes(2), [4, 6]), lambda rewards: 2 * rewards)
    for trained_on, side in ((env, 5), (wrapped, 6)):
        played = reloaded(tiny_model(trained_on)).task.make_vector(2)
        played.reset(seed=0)
        assert (played.unwrapped.get_sizes() == side).all()


def test_every_kind_of_normaliser_keeps_its_statistics():
    def make():
        normalised = gym.wrappers.NormalizeObservation(gym.make("toy/Cue-v0", offset=5.0))
        return VecNormalize(DummyVecEnv([lambda: normalised]), norm_obs=False)

    model = reloaded(cue_model(make()).learn(400))
    fresh = make()
    assert scores(model) == scores(model, fresh) == [10] * 4
    assert fresh.training and fresh.envs[0].obs_rms.count < 1
    with pytest.raises(ValueError, match="same normaliser"):
        evaluate(model, gym.make("toy/Cue-v0", offset=5.0))


def test_training_replaces_nothing_on_the_users_env():
    normalised = vector.NormalizeObservation(gym.make_vec("CartPole-v1", 4))
    env = VecNormalize(VecFrameStack(GymnasiumVecEnv(normalised), 2))
    layers = [env, env.venv, env.venv.venv, normalised, normalised.env]
    seen = []

    def look(*_):
        links = [env.venv, env.venv.venv, env.venv.venv.env, normalised.env]
        seen.append(links == layers[1:] and not any({"step_wait", "reset"} & vars(each).keys() for each in layers))
        return True

    tiny_model(env).learn(200, look)
    assert seen == [True] * 50 and env.obs_rms.count > 200


class Bridge(VecEnvWrapper):
    """As SuperSuit's and EnvPool's, it wraps an object that is no VecEnv."""

    def __init__(self):
        games = make_vec_env("CartPole-v1", 2)
        names = ("num_envs", "observation_space", "action_space", "reset", "step_async", "step_wait", "get_attr")
        super().__init__(SimpleNamespace(**{name: getattr(games, name) for name in names}))

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: VecFrameStack(env, 2), VecNormalize])
def test_a_bridge_that_sb3s_dqn_trains_on_trains_and_saves(wrap):
    DQN("MlpPolicy", wrap(Bridge())).learn(20)
    model = tiny_model(wrap(Bridge()), seed=None).learn(60)
    checkpoint = io.BytesIO()
    model.save_checkpoint(checkpoint)
    with pytest.warns(UserWarning, match="start anew"):
        resumed = RainbowDQN.load_checkpoint(checkpoint, wrap(Bridge()))
    assert resumed.n_updates == model.n_updates > 0
    with pytest.raises(ValueError, match="pass env="):
        evaluate(resumed)
