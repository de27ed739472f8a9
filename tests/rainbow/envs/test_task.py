"""``evaluate(model)`` plays the env that the model trains on, or refuses. The oracle is that env, made by hand."""

import io
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import vector
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecFrameStack, VecNormalize
from toy_envs import cue_model, reloaded, snakes, tiny_model

from sb3_rainbow import EvaluationCallback, GymnasiumVecEnv, RainbowDQN, evaluate
from sb3_rainbow.pretrained import export_agent, import_agent
from snake_gym.lanes import LaneShaping

CUE, POLE = "toy/Cue-v0", "CartPole-v1"


class Scaled(gym.ObservationWrapper):
    """It records no constructor arguments, like most wrappers that people write."""

    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def observation(self, observation):
        return observation * self.factor


def heavy_pole():
    env = gym.make(POLE)
    env.unwrapped.gravity = 200.0
    return env


def as_picture(env):
    space = gym.spaces.Box(0, 255, (8, 8, 3), np.uint8)
    return wrappers.TransformObservation(env, lambda x: np.resize(x * 500 % 255, space.shape).astype(np.uint8), space)


ENVS = {
    "own wrapper": lambda: Scaled(gym.make(POLE), -9),
    "closure over the env": lambda: wrappers.FlattenObservation(wrappers.FrameStackObservation(gym.make(POLE), 3)),
    "action wrapper": lambda: wrappers.TransformAction(gym.make(POLE), lambda a: 1 - a, None),
    "reward wrapper": lambda: wrappers.TransformReward(gym.make(POLE), lambda r: -3 * r),
    "monitor under clipping": lambda: wrappers.ClipReward(Monitor(gym.make(POLE)), 0, 0.5),
    "time limit": lambda: gym.make(POLE, max_episode_steps=5),
    "outer time limit": lambda: wrappers.TimeLimit(Monitor(gym.make(POLE)), 4),
    "attribute": heavy_pole,
    "native time limit": lambda: gym.make_vec("Snake-6x6-v0", 4, max_episode_steps=2, observation="features"),
    "sync": lambda: gym.make_vec(POLE, 3, "sync", wrappers=[lambda env: Scaled(env, -9)]),
    "no spec": lambda: wrappers.TimeLimit(CartPoleEnv(), 7),
    "a lock": lambda: wrappers.TransformObservation(gym.make(POLE), lambda x, _=threading.Lock(): -x, None),  # noqa: B008
    "snake under wrappers": lambda: wrappers.FlattenObservation(gym.make("Snake-6x6-v0", starvation_steps=3)),
    "single snakes": lambda: make_vec_env("Snake-6x6-v0", 2, env_kwargs={"max_episode_steps": 2, "height": 5}),
    "vector wrapper": lambda: vector.TransformObservation(gym.make_vec(POLE, 3, "sync"), lambda x: -9 * x),
    "frame stack": lambda: VecFrameStack(make_vec_env(POLE, 2), 3),
    "transposed": lambda: VecFrameStack(DummyVecEnv([lambda: as_picture(gym.make(POLE))]), 2),
}


def games(model, env=None):
    played = evaluate(model, env, n_games=6, seed=3).noise_off
    return played.scores.tolist(), played.lengths.tolist()


@pytest.mark.parametrize("name", ENVS)
def test_the_task_is_the_training_env_before_and_after_a_save(name):
    model = tiny_model(ENVS[name]()).learn(100)
    assert games(model) == games(reloaded(model)) == games(model, ENVS[name]())


def test_the_wrappers_matter_to_those_games():
    assert games(tiny_model(ENVS["time limit"]()))[1] == [5] * 6
    assert games(tiny_model(ENVS["outer time limit"]())) == ([4] * 6, [4] * 6)
    scores, lengths = games(tiny_model(ENVS["monitor under clipping"]()))
    assert scores == lengths
    assert games(cue_model(Scaled(gym.make(CUE), -1)).learn(300))[0] == [10] * 6
    assert games(model := tiny_model(heavy_pole())) != games(model, gym.make(POLE))


NORMALISED = {
    "sb3": lambda: VecNormalize(make_vec_env(CUE, 2, env_kwargs={"offset": 5.0})),
    "single": lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(gym.make(CUE, offset=5.0))),
    "vector": lambda: vector.NormalizeObservation(gym.make_vec(CUE, 2, offset=5.0)),
}


@pytest.mark.parametrize("name", NORMALISED)
def test_normalising_statistics_follow_the_model(name):
    model = cue_model(NORMALISED[name]()).learn(400)
    before, loaded = model.task.statistics, reloaded(model)
    assert games(model)[0] == games(loaded)[0] == games(reloaded(model, NORMALISED[name]()))[0] == [10] * 6
    np.testing.assert_equal(model.task.statistics, before)
    np.testing.assert_equal(reloaded(model, NORMALISED[name]()).task.statistics, before)


def test_an_env_without_the_normaliser_gains_it(tmp_path):
    model = cue_model(NORMALISED["sb3"]()).learn(400)
    export_agent(model, tmp_path / "agent")
    bare = gym.make(CUE, offset=5.0)
    assert games(reloaded(model), bare)[0] == games(reloaded(model), NORMALISED["sb3"]())[0] == [10] * 6
    for each in (reloaded(model, bare), import_agent(tmp_path / "agent"), import_agent(tmp_path / "agent", bare)):
        assert games(each)[0] == [10] * 6


def test_the_task_follows_set_env_load_and_checkpoints(tmp_path):
    model, flipped = cue_model(CUE).learn(300), gym.make(CUE, flip=True)
    assert games(model)[0] == [10] * 6 and games(reloaded(model, flipped))[0] == [0] * 6
    model.task = model.task.changed(flip=True)
    model.save_checkpoint(tmp_path / "checkpoint")
    assert games(RainbowDQN.load_checkpoint(tmp_path / "checkpoint", CUE))[0] == [0] * 6
    model.set_env(gym.make(CUE))
    assert games(model)[0] == [10] * 6


def test_training_only_wrappers_are_left_out():
    assert not tiny_model(LaneShaping(snakes()), "SnakePolicy").task.vector_wrappers


def test_other_algorithms_are_played_on_their_own_env():
    assert games(DQN("MlpPolicy", gym.make(POLE, max_episode_steps=3)))[1] == [3] * 6


class Unknown(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


@pytest.mark.parametrize(
    "make",
    [
        lambda: Unknown(make_vec_env(CUE)),
        lambda: SubprocVecEnv([lambda: gym.make(f"toy_envs:{CUE}")], "fork"),
        lambda: gym.vector.AsyncVectorEnv([lambda: gym.make(f"toy_envs:{CUE}")]),
        lambda: wrappers.TransformObservation(gym.make(CUE), lambda x, _=(i for i in ()): x, None),
    ],
)
def test_what_cannot_be_rebuilt_is_refused_before_training_and_still_saves(make):
    model = tiny_model(make())
    for call in (
        lambda: evaluate(model),
        lambda: evaluate(reloaded(model)),
        lambda: model.learn(9, EvaluationCallback()),
    ):
        with pytest.raises(ValueError, match="pass env="):
            call()
    assert model.num_timesteps == 0 and len(games(reloaded(model), gym.make(CUE))[0]) == 6
    model.env.close()


def test_a_large_argument_does_not_bloat_a_save():
    extra = np.random.default_rng(0).random(10**6)
    model, file = tiny_model(gym.make(CUE, extra=extra)), io.BytesIO()
    model.save(file)
    assert len(file.getvalue()) < 200_000 and games(model)[1] == [10] * 6
    with pytest.raises(ValueError, match="pass env="):
        evaluate(RainbowDQN.load(file))


def test_an_exported_agent_keeps_what_is_plain_and_asks_for_the_rest(tmp_path):
    model = tiny_model(
        VecFrameStack(make_vec_env(POLE, env_kwargs={"max_episode_steps": 5}), 2), head="quantile", risk="cvar"
    )
    export_agent(model, tmp_path / "agent")
    assert games(agent := import_agent(tmp_path / "agent")) == games(model) and agent.risk == model.risk
    export_agent(tiny_model(Scaled(gym.make(CUE), -1)), tmp_path / "agent")
    with pytest.raises(ValueError, match="pass env="):
        import_agent(tmp_path / "agent")
    with pytest.raises(ValueError, match="does not fit"):
        import_agent(tmp_path / "agent", POLE)


@pytest.mark.parametrize(
    ("env", "message"),
    [(snakes(actions="absolute"), "actions"), (snakes(observation="planes"), "observations"), (POLE, "actions")],
)
def test_a_player_whose_spaces_do_not_match_is_refused(env, message):
    with pytest.raises(ValueError, match=f"The model's {message}"):
        evaluate(tiny_model(snakes(), "SnakePolicy"), env)
    with pytest.raises(ValueError, match="do not match"):
        reloaded(tiny_model(snakes(), "SnakePolicy"), env)


def test_another_id_is_refused_under_wrappers():
    with pytest.raises(ValueError, match="wrappers that CartPole-v0 lacks"):
        evaluate(tiny_model(Scaled(gym.make(POLE), -1)), "CartPole-v0")


def test_final_observations_reach_replay_unclipped():
    env = VecNormalize(GymnasiumVecEnv(gym.make_vec(POLE, 4, "sync", max_episode_steps=3)), clip_obs=0.01)
    batch = tiny_model(env, n_steps=1).learn(120).replay_buffer.sample(500)
    moved = batch.observations[:, 0] + 0.02 * batch.observations[:, 1]
    np.testing.assert_allclose(batch.next_observations[:, 0], moved, atol=1e-6)
