"""Wrappers of each kind, Atari's preprocessing, and ids from other packages."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

from sb3_rainbow import RainbowDQN
from sb3_rainbow.experiments.cli import main
from sb3_rainbow.experiments.command_line.players import Player
from sb3_rainbow.experiments.env_ids import registered_spec
from sb3_rainbow.experiments.runs.building import task_for
from sb3_rainbow.experiments.runs.folder import RunFolder
from sb3_rainbow.experiments.runs.settings import settings_for
from sb3_rainbow.experiments.runs.training import Run
from sb3_rainbow.experiments.studies.plan import read_study

SHORT = {"steps": 200, "learning_starts": 100, "batch_size": 8, "eval_games": 2}
STACK, NORMALISE = (
    {"stable_baselines3.common.vec_env:VecFrameStack": {"n_stack": 3}},
    "stable_baselines3.common.vec_env:VecNormalize",
)


@pytest.mark.parametrize("algorithm", [None, "stable_baselines3:DQN"])
def test_normalising_statistics_follow_the_model_through_a_resume_to_evaluation(algorithm, capsys):
    wrappers = [{"gymnasium.wrappers.vector:ClipReward": {"max_reward": 0.5}}, STACK, NORMALISE]
    settings = settings_for(None, SHORT | {"env": "CartPole-v1", "wrappers": wrappers, "algorithm": algorithm})
    folder = RunFolder.create(Path("run"), settings)
    run = Run(folder, lambda steps, score: steps == 120 and run.stop(), "cpu")
    with pytest.raises(KeyboardInterrupt):
        run.train()
    assert main(["train", "--resume", "run"]) == 0 and Image.open("run/game.gif").n_frames > 5
    statistics = Player.open("run").task.statistics["obs_rms"]
    assert statistics["mean"].shape == (12,) and 200 < statistics["count"] < 203
    capsys.readouterr()
    assert main(["evaluate", "run", "--games", "2", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)["noise_off"]
    assert result == folder.read_evaluation()["noise_off"] and result["mean"] == result["mean_length"]


@pytest.mark.parametrize(
    "wrapper",
    [
        "gymnasium.wrappers:NormalizeReward",
        {"gymnasium.wrappers:ClipReward": {"max_reward": 0.5}},
        "gymnasium.wrappers.vector:NormalizeObservation",
    ],
)
def test_the_command_scores_the_games_own_rewards(wrapper):
    settings = settings_for(None, SHORT | {"env": "toy_envs:toy/Clock-v0", "wrappers": [wrapper]})
    run = Run(RunFolder.create(Path("run"), settings), lambda steps, score: None, "cpu")
    run.train()
    assert run.finish().noise_off.mean == Player.open("run").evaluate(2).noise_off.mean == 30


def test_a_model_from_python_is_watched_on_a_copy_of_its_env(capsys):
    env = gym.wrappers.NormalizeReward(gym.make("CartPole-v1", max_episode_steps=4))
    RainbowDQN("MlpPolicy", env, buffer_size=100).save("model")
    assert main(["watch", "model.zip", "--gif", "a.gif"]) == 0
    assert "Score 4," in capsys.readouterr().out


def test_wrappers_out_of_order_are_refused():
    with pytest.raises(ValueError, match="too late"):
        task_for(settings_for(None, {"wrappers": [STACK, "gymnasium.wrappers:FlattenObservation"]}))


def test_a_masked_model_is_watched_under_its_masks(capsys):
    options = [word for key, value in (SHORT | {"use_masking": True}).items() for word in ("--set", f"{key}={value}")]
    assert main(["train", "--env", "Taxi-v4", "--env-set", "max_episode_steps=20", "--out", "run", *options]) == 0
    assert main(["watch", "run", "--noise", "--gif", "a.gif"]) == 0
    assert "Score -20," in capsys.readouterr().out  # A forbidden pick-up would cost 10.


def test_atari_is_preprocessed_unless_the_run_says_otherwise(capsys):
    pytest.importorskip("ale_py")
    atari = {"env": "ale_py:ALE/SpaceInvaders-v5", "env_kwargs.max_num_frames_per_episode": 1200}
    folder = RunFolder.create(Path("run"), settings_for(None, SHORT | atari | {"steps": 320, "learning_starts": 310}))
    run = Run(folder, lambda steps, score: None, "cpu")
    run.train()
    games = run.finish().noise_on
    assert RainbowDQN.load(folder.model).observation_space.shape == (4, 84, 84)
    # The lowest invader is worth 5: only the buffer's rewards are clipped.
    assert run.model.replay_buffer.rewards.max() == 1
    scores = np.array([folder.read_log()[-1]["rollout/score_mean"], *games.scores])
    assert scores.any() and not (scores % 5).any() and 250 < games.lengths.min() <= 300

    for own in ({"wrappers": []}, {"env_kwargs.obs_type": "ram"}):
        assert "frameskip" not in settings_for(None, atari | own).env_kwargs
    Path("a.toml").write_text('[settings]\nenv = "ale_py:ALE/Pong-v5"\nbuffer_size = 2000\n[variants.a]')
    assert read_study("a.toml", {}).variants["a"].wrappers == run.settings.wrappers


def test_an_id_gets_the_hint_of_its_installed_package(monkeypatch):
    Path("maze_gym-1.dist-info").mkdir()
    Path("maze_gym-1.dist-info/METADATA").write_text("Name: maze-gym\nVersion: 1\nRequires-Dist: gymnasium\n")
    Path("maze_gym-1.dist-info/top_level.txt").write_text("maze_gym\n")
    Path("maze_gym-1.dist-info/entry_points.txt").write_text("[gymnasium.envs]\nMaze = maze_gym:register\n")
    Path("maze_gym.py").write_text("import gymnasium\ndef register(): gymnasium.register('Maze/Easy-v0', 'a:B')\n")
    monkeypatch.syspath_prepend(".")
    with pytest.raises(ValueError, match="write it as maze_gym:Maze/Easy-v0"):
        registered_spec("Maze/Easy-v0")
    assert registered_spec("maze_gym:Maze/Easy-v0").entry_point == "a:B"
    del gym.registry["Maze/Easy-v0"]
