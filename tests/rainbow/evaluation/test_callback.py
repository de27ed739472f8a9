"""The eval env is a clock, so a model's score is the duration that the test gives it."""

import pytest
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import StopTrainingOnNoModelImprovement, StopTrainingOnRewardThreshold
from toy_envs import Clock, reloaded, tiny_model

from sb3_rainbow import EvaluationCallback, RainbowDQN


def scoring(duration, **options):
    return EvaluationCallback(Clock(duration), every_timesteps=10, n_games=1, **options)


@pytest.mark.parametrize(("threshold", "steps"), [(5, 10), (6, 30)])
def test_training_stops_at_a_reward_threshold(threshold, steps):
    callback = scoring(5, callback_on_new_best=StopTrainingOnRewardThreshold(threshold))
    assert tiny_model(Clock()).learn(30, callback).num_timesteps == steps


def test_training_stops_when_it_no_longer_improves():
    callback = scoring(5, callback_after_eval=StopTrainingOnNoModelImprovement(1))
    assert tiny_model(Clock()).learn(1000, callback).num_timesteps == 30


@pytest.mark.filterwarnings("ignore:This learn")
@pytest.mark.parametrize("make", [tiny_model, lambda env: DQN("MlpPolicy", env, buffer_size=100)])
@pytest.mark.parametrize(("later_score", "best_steps"), [(5, 10), (30, 30)])
def test_a_resumed_script_replaces_the_best_model_only_with_a_better_one(make, later_score, best_steps, tmp_path):
    path = tmp_path / "best"
    model = reloaded(make(Clock()).learn(20, scoring(20, best_model_path=path)), Clock())
    model.learn(10, scoring(later_score, best_model_path=path), reset_num_timesteps=False)
    assert type(model).load(path).num_timesteps == best_steps


def test_a_best_model_from_after_the_checkpoint_counts(tmp_path):
    path = tmp_path / "best"
    model = tiny_model(Clock(), planned_timesteps=30).learn(10, scoring(5, best_model_path=path))
    earlier = reloaded(model, Clock())
    model.learn(20, scoring(20, best_model_path=path), reset_num_timesteps=False)
    callback = scoring(9, best_model_path=path)
    earlier.learn(10, callback, reset_num_timesteps=False)
    assert callback.best_mean == 20
    assert list(RainbowDQN.load(path).best_means.values()) == [20]


def test_a_new_run_starts_with_no_best_score(tmp_path):
    path = tmp_path / "best"
    tiny_model(Clock()).learn(10, scoring(20, best_model_path=path))
    tiny_model(Clock()).learn(10, scoring(5, best_model_path=path))
    assert list(RainbowDQN.load(path).best_means.values()) == [5]
