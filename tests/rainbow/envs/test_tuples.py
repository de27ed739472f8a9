"""A flat Tuple observation is taken as it comes."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from toy_envs import Sampled, reloaded, tiny_model, weights

from sb3_rainbow import RainbowDQN, Task, evaluate

ID = "Blackjack-v1"
HANDS = [(14, 10, 0), (20, 3, 1)]


def flattened(env):
    return gym.wrappers.FlattenObservation(env)


def vector(wrap, mode):
    return gym.vector.SyncVectorEnv([lambda: wrap(gym.make(ID))] * 3, autoreset_mode=mode)


@pytest.mark.parametrize(
    "make",
    [
        lambda wrap: wrap(gym.make(ID)),
        lambda wrap: vector(wrap, "NextStep"),
        lambda wrap: vector(wrap, "SameStep"),
        lambda wrap: make_vec_env(ID, 3, wrapper_class=wrap),
    ],
)
def test_it_trains_and_scores_as_under_gymnasiums_flattening(make):
    model = tiny_model(make(lambda env: env)).learn(120)
    expected = tiny_model(make(flattened)).learn(120)
    assert np.array_equal(weights(model), weights(expected))
    scores = evaluate(expected, n_games=20).noise_off.scores
    assert np.array_equal(evaluate(reloaded(model), n_games=20).noise_off.scores, scores)


@pytest.mark.parametrize("make", [lambda: ID, lambda: Task(ID).make(1)])  # The command line makes the second.
def test_predict_takes_a_tuple_or_a_vector_envs_batch_of_them(make):
    model = reloaded(tiny_model(make()).learn(60))
    flat = np.array([spaces.flatten(gym.make(ID).observation_space, hand) for hand in HANDS])
    batch = tuple(np.array(HANDS).T)
    assert np.array_equal(model.q_values(batch), model.q_values(flat))
    assert np.array_equal(model.q_values(HANDS[0]), model.q_values(flat[0]))
    assert (model.predict(HANDS[0])[0].shape, model.predict(batch)[0].shape) == ((), (2,))
    with pytest.raises(ValueError, match="tuple of 2 entries"):
        model.predict((14, 10))
    assert reloaded(model, gym.make(ID)).learn(40).n_updates > model.n_updates


def test_a_time_limit_keeps_the_final_observation():
    space = spaces.Tuple([spaces.Box(-1, 1, (2, 2)), spaces.Discrete(3, start=4), spaces.MultiBinary(2)])
    space.seed(0)
    model = tiny_model(Sampled(space), n_steps=1).learn(5)
    space.seed(0)
    seen = [spaces.flatten(space, space.sample()) for _ in range(6)]
    batch = model.replay_buffer.sample(50)
    np.testing.assert_allclose(batch.next_observations, np.array(seen)[batch.indices + 1], rtol=1e-6)


def test_a_checkpoint_resumes_exactly(tmp_path):
    def env():
        return gym.make_vec(ID, 2)

    tiny_model(env()).learn(80).save_checkpoint(tmp_path / "half")
    resumed = RainbowDQN.load_checkpoint(tmp_path / "half", env(), "cpu").learn(80, reset_num_timesteps=False)
    assert np.array_equal(weights(resumed), weights(tiny_model(env()).learn(160)))


def test_tuples_under_a_normaliser_are_refused_with_a_way_out():
    with pytest.raises(ValueError, match="FlattenObservation"):
        tiny_model(VecNormalize(make_vec_env(ID, 2), norm_obs=False))
    env = VecNormalize(make_vec_env(ID, 2, wrapper_class=flattened), norm_obs=False)
    assert tiny_model(env).learn(200).n_updates > 0
