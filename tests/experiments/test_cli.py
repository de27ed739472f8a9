import io
import json
import signal

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from processes import start, wait_until
from toy_envs import weights

from sb3_rainbow import RainbowDQN, evaluate, load_pretrained
from sb3_rainbow.experiments.cli import main
from sb3_rainbow.experiments.presets import PRESETS, settings_for
from sb3_rainbow.experiments.run_folder import RunFolder
from sb3_rainbow.experiments.training import build_model

SMALL = [
    "--env",
    "Snake-6x6-v0",
    "--n-envs",
    "16",
    "--set",
    "eval_games=8",
    "--set",
    "batch_size=16",
    "--device",
    "cpu",
]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_train_leaves_a_whole_folder_and_never_overwrites(tmp_path, capsys):
    assert main(["train", *SMALL, "--steps", "2.4k", "--set", "gamma=0.9", "--env-set", "observation=planes"]) == 0
    assert "noise off" in capsys.readouterr().out
    run = tmp_path / "runs" / "Snake-6x6-v0-1"
    assert list(run.glob("tensorboard/events.*")) and RunFolder(run).read_log()[-1]["time/total_timesteps"] == 2400
    assert Image.open(run / "game.gif").n_frames > 1 and Image.open(run / "learning_curve.png").width > 100
    model, saved = RainbowDQN.load(run / "model.zip"), (run / "model.zip").read_bytes()
    assert (model.gamma, model.observation_space.shape) == (0.9, (5, 6, 6))

    assert main(["evaluate", str(run), "--games", "8", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["noise_on"] == RunFolder(run).read_evaluation()["noise_on"]
    assert main(["train", *SMALL, "--steps", "16", "--out", str(run)]) == 2
    assert "already in use" in capsys.readouterr().err
    assert main(["train", *SMALL, "--steps", "16"]) == main(["train", "--resume", str(run)]) == 0
    assert (run / "model.zip").read_bytes() == saved and run.with_name("Snake-6x6-v0-2").is_dir()


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1"])
def test_train_takes_any_discrete_env(env_id, tmp_path):
    assert main(["train", "--env", env_id, "--steps", "1100", "--set", "eval_games=4", "--out", "a b"]) == 0
    assert RainbowDQN.load(tmp_path / "a b" / "model.zip")._n_updates == 50


def test_stopped_and_killed_runs_resume_to_the_same_weights(tmp_path, capsys):
    arguments = ["train", *SMALL, "--steps", "24000", "--checkpoint-every", "3000", "--set", "resets.times=2"]
    arguments += ["--set", "validations=2", "--set", "validation_games=4", "--set", "priming_gradient_steps=5"]
    folder = RunFolder(tmp_path / "broken")
    process = start(*arguments, "--out", "broken")
    wait_until(folder.checkpoint.exists, process)
    assert main(["train", "--resume", "broken"]) == 2 and "Another process" in capsys.readouterr().err
    process.send_signal(signal.SIGINT)
    assert "--resume broken" in process.communicate()[0] and process.returncode == 130
    stopped_at = RainbowDQN.load(folder.model).num_timesteps
    assert 3000 <= stopped_at < 15_000

    process = start("train", "--resume", "broken", "--device", "cpu")
    wait_until(lambda: folder.read_log()[-1]["time/total_timesteps"] > 16_000, process)
    process.kill()
    assert f"Resuming from step {stopped_at:,}" in process.communicate()[0]
    assert main(["train", "--resume", "broken", "--device", "cpu"]) == main([*arguments, "--out", "whole"]) == 0

    whole = RunFolder(tmp_path / "whole")
    np.testing.assert_array_equal(*(weights(RainbowDQN.load(each.model)) for each in (folder, whole)))
    for column in ("time/total_timesteps", "rollout/score_sum", "eval/mean_noise_on", "train/resets"):
        assert [row.get(column) for row in folder.read_log()] == [row.get(column) for row in whole.read_log()]
    assert max(row.get("train/resets", 0) for row in whole.read_log()) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--set", "gama=0.9"], "did you mean 'gamma'"),
        (["train", "--set", "gamma=2"], "gamma=2"),
        (["train", "--set", "stepz=5"], "did you mean 'steps'"),
        (["train", "--set", "resets.every=5"], "every"),
        (["train", "--env", "Pendulum-v1"], "Discrete action space"),
        (["train", "--env", "Snek-v0"], "Snek"),
        (["train", "--env-set", "height=3"], "height=3"),
        (["train", "--device", "abacus"], "abacus"),
        (["train", "--resume", "nowhere"], "not a run folder"),
        (["train", "--resume", "nowhere", "--seed", "0"], "leave out --seed"),
        (["evaluate", "nothing"], "no model at nothing"),
        (["evaluate", "pretrained", "--env", "CartPole-v1"], "no pretrained agent"),
        (["evaluate", "cycle", "--env-set", "height=5", "--env-set", "width=5"], "odd"),
        (["watch", "greedy", "--gif", "model.zip"], ".gif"),
    ],
)
def test_mistakes_are_named_and_leave_nothing_behind(arguments, message, tmp_path, capsys):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_build_and_are_evaluated_on_the_default_rules(preset):
    settings = settings_for(preset, {})
    assert build_model(settings.updated({"buffer_size": 10_000}), "cpu").env_recipe == {
        "id": settings.env,
        "kwargs": {},
    }


@pytest.mark.parametrize("change", ["env_kwargs.width=7", "env_kwargs.observation=window", "policy=CnnPolicy"])
def test_default_preset_gives_way_where_lanes_do_not_fit(change, capsys):
    assert main(["train", *SMALL, "--steps", "160", "--set", change]) == 0
    assert "lane penalty" not in capsys.readouterr().out


def test_output_survives_a_narrow_encoding(monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr("sys.stdout", pipe)
    assert main(["evaluate", "greedy", "--games", "4"]) == 0 and b"win rate" in pipe.buffer.getvalue()


def test_watch_a_solver_and_the_pretrained_agent(capsys):
    assert main(["watch", "cell_tree", "--env", "Snake-6x6-v0", "--speed", "6000"]) == 0
    assert "Score 33" in capsys.readouterr().out
    assert main(["watch", "pretrained", "--env", "Snake-10x10-v0", "--gif", "game.gif"]) == 0
    assert Image.open("game.gif").n_frames > 100


def test_pretrained_agents_play_well():
    assert evaluate(load_pretrained("Snake-10x10-v0"), n_games=32).noise_off.mean > 85
    env = gym.make_vec("Snake-20x20-v0", 16, max_episode_steps=2000)
    assert evaluate(load_pretrained("Snake-20x20-v0"), env, n_games=16).noise_off.mean > 50
