import json

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats
from stable_baselines3.common.vec_env import VecNormalize
from toy_envs import Table, snakes, tiny_model

from sb3_rainbow import EvaluationCallback, GymnasiumVecEnv, RainbowDQN, evaluate
from sb3_rainbow.evaluation.scores import Evaluation, Games
from snake_gym.solvers import SOLVERS


class Always:
    def __init__(self, action):
        self.action = action

    def predict(self, observations, deterministic):
        return np.full(len(observations), self.action), None


def one_by_one(model, env, seeds):
    for seed in seeds:
        (observation, _), done, total, steps = env.reset(seed=seed), False, 0, 0
        while not done:
            observation, reward, terminated, truncated, info = env.step(
                model.predict(observation, deterministic=True)[0]
            )
            done, total, steps = terminated or truncated, total + reward, steps + 1
        yield info.get("score", total), steps


@pytest.mark.parametrize(("env_id", "policy"), [("Snake-6x6-v0", "SnakePolicy"), ("CartPole-v1", "MlpPolicy")])
def test_each_seed_counts_once_however_the_games_are_batched(env_id, policy):
    model = tiny_model(env_id, policy).learn(300)
    expected = list(one_by_one(model, gym.make(env_id), range(40, 50)))
    for env in (None, env_id, gym.make(env_id), gym.make_vec(env_id, 3, "sync"), gym.make_vec(env_id, 16, "sync")):
        games = evaluate(model, env, n_games=10, seed=40).noise_off
        assert list(zip(games.scores, games.lengths, strict=True)) == expected


def test_noise_on_differs_and_repeats():
    model = tiny_model(snakes(), "SnakePolicy")
    first, again = evaluate(model, n_games=32), evaluate(model, n_games=32)
    assert first.to_dict() == again.to_dict()
    assert first.noise_on.lengths.tolist() != first.noise_off.lengths.tolist()


def test_looping_agents_are_cut_off_but_eating_ones_are_not():
    endless = evaluate(Always(0), Table([[[(1, 0)]]]), n_games=2, max_steps=50).noise_off
    assert (endless.scores.tolist(), endless.endings.tolist()) == ([50, 50], ["cut off"] * 2)
    assert "cut off" in evaluate(Always(0), snakes(starvation_steps=10**9), 8, max_steps=50).noise_off.endings
    env = snakes()
    summary = evaluate(SOLVERS["cycle"](env), env, 8, max_steps=50).noise_off.summary()
    assert (summary["win_rate"], summary["best"], summary["endings"]) == (1, 33, {"won": 8})
    assert summary["steps_per_food"] == pytest.approx(summary["mean_length"] / 33)


def test_a_normalised_model_sees_normalised_observations_and_reports_raw_returns():
    env = VecNormalize(GymnasiumVecEnv(gym.make_vec("CartPole-v1", 4, "sync")))
    model = tiny_model(env).learn(400)
    count, plain = env.obs_rms.count, evaluate(model, "CartPole-v1", 8).noise_off
    assert evaluate(model, env, 8).noise_off.scores.tolist() == plain.scores.tolist() == plain.lengths.tolist()
    assert env.training and env.obs_rms.count == count and model._last_obs is None


def games(scores):
    return Games(np.array(scores, float), np.ones(len(scores)), np.array(["wall"] * len(scores)), True)


def test_summary_and_disagreement():
    bimodal, steady = games([0, 2, 80, 90] * 10), games([70, 71, 72, 73] * 10)
    summary = bimodal.summary()
    assert summary["mean_interval_95"] == pytest.approx(stats.ttest_1samp(bimodal.scores, 0).confidence_interval())
    assert (summary["near_zero"], summary["quartiles"], summary["segment_means"]) == (0.5, [1.5, 41, 82.5], [43] * 10)
    assert summary["histogram"]["counts"] == [20, 0, 0, 0, 0, 0, 0, 0, 10, 10]
    assert "disagree: mean 43.0 with noise off (50%" in str(Evaluation(0, bimodal, steady))
    assert Evaluation(0, steady, games([71, 70, 73, 72] * 10)).disagreement is None
    json.dumps(Evaluation(0, games([0]), games([0])).to_dict(), allow_nan=False)


def test_callback_keeps_the_best_model(tmp_path):
    callback = EvaluationCallback(every_timesteps=200, n_games=16, best_model_path=tmp_path / "best.zip")
    tiny_model(snakes(), "SnakePolicy").learn(1000, callback)
    means = {steps: max(result.noise_off.mean, result.noise_on.mean) for steps, result in callback.history}
    assert list(means) == [200, 400, 600, 800, 1000]
    assert RainbowDQN.load(tmp_path / "best.zip").num_timesteps == max(means, key=means.get)
    env = snakes()
    with pytest.raises(ValueError, match="training env"):
        tiny_model(env, "SnakePolicy").learn(10, EvaluationCallback(env))
