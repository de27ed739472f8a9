"""A score is the game's own: whole games from their seeds, neither clipped nor normalised."""

from contextlib import closing
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from stable_baselines3.common.atari_wrappers import AtariWrapper, ClipRewardEnv, EpisodicLifeEnv
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize
from toy_envs import Clock, reloaded, snakes, tiny_model

from sb3_rainbow import GymnasiumVecEnv, evaluate
from sb3_rainbow.evaluation import time_limits
from sb3_rainbow.evaluation.scores import Evaluation, Games


class Always:
    def __init__(self, action):
        self.action = action

    def predict(self, observations, deterministic):
        return np.full(len(observations), self.action), None


def paying():
    return Clock(10, reward=3.0)


def vector_of(make):
    return gym.vector.SyncVectorEnv([make] * 2)


RESCALED = {
    "clipped": lambda: wrappers.ClipReward(paying(), 0, 1),
    "monitor over clipping": lambda: Monitor(ClipRewardEnv(paying())),
    "two monitors": lambda: Monitor(wrappers.TransformReward(wrappers.RecordEpisodeStatistics(paying()), np.sign)),
    "monitor under a function": lambda: wrappers.TransformReward(Monitor(paying()), np.sign),
    "normalised": lambda: wrappers.NormalizeReward(paying()),
    "vector": lambda: wrappers.vector.NormalizeReward(wrappers.vector.ClipReward(vector_of(paying), 0, 1)),
    "vector monitor": lambda: wrappers.vector.TransformReward(
        wrappers.vector.RecordEpisodeStatistics(vector_of(paying)), np.sign
    ),
    "sb3": lambda: VecMonitor(VecNormalize(DummyVecEnv([paying]))),
}


@pytest.mark.parametrize("name", RESCALED)
def test_rewards_are_the_games_own_in_whole_games_and_in_cut_ones(name):
    task = reloaded(tiny_model(RESCALED[name]())).task
    for env in (task, RESCALED[name]()):
        assert evaluate(Always(0), env, 3).noise_on.scores.tolist() == [30] * 3
        assert evaluate(Always(0), env, 3, max_steps=4).noise_on.scores.tolist() == [12] * 3


class Lives(Clock):
    """Three lives, whose length the seed decides."""

    @property
    def ale(self):
        return SimpleNamespace(lives=lambda: 3 - 3 * self.time // self.config["duration"])

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.config["duration"] = 3 * int(self.np_random.integers(2, 12))
        return result


WITH_LIVES = {
    "no monitor": lambda: EpisodicLifeEnv(Lives()),
    "monitor outside": lambda: Monitor(EpisodicLifeEnv(Lives())),
    "gymnasium's": lambda: vector_of(lambda: EpisodicLifeEnv(wrappers.RecordEpisodeStatistics(Lives()))),
    "vector, no monitor": lambda: vector_of(lambda: EpisodicLifeEnv(Lives())),
    "workers": lambda: SubprocVecEnv([lambda: ClipRewardEnv(EpisodicLifeEnv(Monitor(Lives())))] * 2, "fork"),
}


@pytest.mark.parametrize("name", WITH_LIVES)
def test_each_seed_gives_one_whole_game_under_episodic_life(name):
    expected = [3 * np.random.default_rng(seed).integers(2, 12) for seed in range(5)]
    with closing(WITH_LIVES[name]()) as trained_on, closing(WITH_LIVES[name]()) as given:
        model = tiny_model(trained_on).learn(8)
        for env in [given] if name == "workers" else [None, given]:
            result = evaluate(model, env, 5)
            assert result.noise_off.scores.tolist() == result.noise_on.scores.tolist() == expected


def test_workers_that_clip_under_no_monitor_are_refused():
    env = SubprocVecEnv([lambda: Monitor(ClipRewardEnv(paying()))], "fork")
    with closing(env), pytest.raises(ValueError, match=r"workers hold ClipRewardEnv.*env="):
        evaluate(Always(0), env)


def test_sb3s_atari_recipe_scores_as_its_monitor_does():
    pytest.importorskip("ale_py")
    name, short = "SpaceInvadersNoFrameskip-v4", {"max_num_frames_per_episode": 2000}
    by_hand = AtariWrapper(Monitor(gym.make(name, **short)))
    by_hand.reset(seed=0)
    info = {}
    while "episode" not in info:
        *_, terminated, truncated, info = by_hand.step(1)
        if terminated or truncated:
            by_hand.reset()
    env = VecFrameStack(make_atari_env(name, env_kwargs=short), 4)
    task = reloaded(tiny_model(env, "CnnPolicy", buffer_size=50).learn(10)).task
    result = evaluate(Always(1), task, 1)
    assert result.noise_off.mean == result.noise_on.mean == info["episode"]["r"] > 50

    env.envs[0].unwrapped.ale.setFloat("repeat_action_probability", 0.5)
    with pytest.raises(ValueError, match=r"emulator's settings.*pass env="):
        evaluate(tiny_model(env, "CnnPolicy", buffer_size=50))


def test_gymnasiums_atari_preprocessing_plays_every_life():
    pytest.importorskip("ale_py")

    def score(**options):
        env = gym.make("BreakoutNoFrameskip-v4")
        return evaluate(Always(1), wrappers.AtariPreprocessing(env, **options), 1).noise_off.lengths[0]

    assert score(terminal_on_life_loss=True) == score() > 100


def test_ale_pys_vector_env_is_scored_unclipped():
    pytest.importorskip("ale_py")
    env = gym.make_vec("ALE/SpaceInvaders-v5", 1, episodic_life=True)
    task = reloaded(tiny_model(env, "CnnPolicy", buffer_size=50)).task
    assert evaluate(Always(1), task, 1).noise_off.mean == evaluate(Always(1), env, 1).noise_off.mean == 285


@pytest.mark.parametrize(
    ("make", "length"),
    [
        (lambda: wrappers.TimeLimit(Clock(None), 70), 70),
        (lambda: gym.make_vec("toy_envs:toy/Clock-v0", 1, "async", duration=None, max_episode_steps=70), 70),
        (lambda: snakes(1, starvation_steps=10**6, max_episode_steps=70), 70),
        (lambda: Clock(None), 50),
    ],
)
def test_only_an_env_with_no_time_limit_is_cut_off_by_default(make, length, monkeypatch):
    monkeypatch.setattr(time_limits, "DEFAULT_MAX_STEPS", 50)
    with closing(make()) as env:
        assert evaluate(Always(0), env, 1).noise_off.lengths.tolist() == [length]


@pytest.mark.parametrize(
    ("off", "on", "means"),
    [
        ([-0.042] * 2, [-0.042] * 2, ["-0.0420", "-0.0420"]),
        ([1000.001] * 2, [1000.004] * 2, ["1,000.00100", "1,000.00400"]),
        ([1] + [0] * 249, [0] * 250, ["0.0040", "0.0000"]),
        ([300, 397], [200, 397], ["348.5", "298.5"]),
    ],
)
def test_scores_print_with_enough_digits(off, on, means):
    modes = [
        Games(np.array(each, float), np.ones(len(each)), np.array(["wall"] * len(each)), False) for each in (off, on)
    ]
    line = next(line for line in str(Evaluation(0, *modes)).splitlines() if line.startswith("mean"))
    assert set(means) <= set(line.split())


def test_snakes_view_refuses_normalised_boards():
    with pytest.raises(ValueError, match="VecNormalize"):
        tiny_model(VecNormalize(GymnasiumVecEnv(snakes())), "SnakePolicy").learn(8)
    model = tiny_model(VecNormalize(GymnasiumVecEnv(snakes()), norm_obs=False), "SnakePolicy").learn(8)
    with pytest.raises(ValueError, match="VecNormalize"):
        evaluate(model, VecNormalize(GymnasiumVecEnv(snakes())))


@pytest.mark.parametrize("use_masking", [False, True])
def test_snakes_own_loop_gives_the_general_loops_games(use_masking):
    model = tiny_model(snakes(max_episode_steps=12), "SnakePolicy", use_masking=use_masking).learn(80)
    both_at_once = evaluate(model, n_games=20).noise_off
    in_turn = evaluate(model, wrappers.vector.TransformReward(snakes(max_episode_steps=12), abs), 20).noise_off
    np.testing.assert_equal(vars(both_at_once), vars(in_turn))
