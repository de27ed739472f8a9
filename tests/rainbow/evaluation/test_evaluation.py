import json
import random
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from scipy import stats
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize
from toy_envs import Cue, Table, snakes, tiny_model

from sb3_rainbow import EvaluationCallback, GymnasiumVecEnv, RainbowDQN, evaluate
from sb3_rainbow.common import generators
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


def test_every_global_generator_is_seeded_and_restored():
    class Careless(Cue):
        def draw(self):
            return (random.randrange(2) + np.random.randint(2) + int(th.randint(2, ()))) % 2

    def states():
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            th.get_rng_state().tolist(),
        )

    model, results = tiny_model(Careless()), []
    for seed in (1, 2):
        generators.seed_all(seed)
        before = states()
        results.append(evaluate(model, Careless(), n_games=8).to_dict())
        assert states() == before
    assert results[0] == results[1]


def test_a_solver_is_scored_only_on_its_own_env():
    solver = SOLVERS["cycle"](env := snakes())
    assert evaluate(solver, n_games=8).to_dict() == evaluate(solver, env, 8).to_dict()
    for other in ("Snake-6x6-v0", snakes()):
        with pytest.raises(ValueError, match="only the env that it was made on"):
            evaluate(solver, other)


def test_the_training_env_is_refused_from_a_callback():
    model = tiny_model()
    with pytest.raises(ValueError, match="training env"):
        model.learn(10, lambda *_: evaluate(model, model.get_env(), 1))


@pytest.mark.parametrize("monitor", [Monitor, gym.wrappers.RecordEpisodeStatistics])
def test_a_lost_life_does_not_end_the_game(monitor):
    class Lives(gym.Wrapper):
        """Ends an episode every third step, and resets only when the game itself is over."""

        observation = None

        def reset(self, **kwargs):
            if self.observation is None or kwargs.get("seed") is not None:
                return self.env.reset(**kwargs)
            return self.observation, {}

        def step(self, action):
            observation, reward, over, truncated, info = self.env.step(action)
            self.observation = None if over else observation
            return observation, reward, over or self.unwrapped.steps % 3 == 0, truncated, info

    assert evaluate(Always(0), Lives(monitor(Cue())), 3).noise_off.lengths.tolist() == [10] * 3


def test_a_second_core_and_a_progress_bar_change_nothing(capsys):
    model = tiny_model(snakes(), "SnakePolicy").learn(400)
    alone = evaluate(model, n_games=40)
    th.set_num_threads(2)
    assert evaluate(model, n_games=40, progress_bar=True).to_dict() == alone.to_dict()
    assert "/80" in capsys.readouterr().err and th.get_num_threads() == 2


def test_a_result_prints_on_any_console_and_shows_as_a_table():
    result = Evaluation(0, games([0, 2, 80, 90]), games([1, 2, 3, 4]))
    assert str(result).isascii()
    rows = ElementTree.fromstring(result._repr_html_()).findall("tr")
    assert ["best", "90", "4"] in [[cell.text for cell in row] for row in rows]
