"""Resuming from the model alone, extending a run, and starting one from a model."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from sb3_rainbow import RainbowDQN, load_pretrained
from sb3_rainbow.experiments.cli import main
from sb3_rainbow.experiments.command_line import watching
from sb3_rainbow.experiments.command_line.players import Player
from sb3_rainbow.experiments.runs import extending
from sb3_rainbow.experiments.runs.folder import STEPS_COLUMN, RunFolder
from sb3_rainbow.experiments.runs.progress import Progress
from sb3_rainbow.experiments.runs.settings import RunSettings
from sb3_rainbow.experiments.runs.training import Run

DATA = Path(__file__).parents[1] / "data"
SMALL = {"env": "Snake-6x6-v0", "n_envs": 16, "steps": 800, "eval_games": 2, "validation_games": 2}
SMALL |= {"learning_starts": 64, "train_freq": 1, "gradient_steps": 1, "batch_size": 8, "buffer_size": 2000}
SMALL |= {"policy_kwargs.net_arch": [8, 8]}
RECIPE = {
    "lane_penalty": 1.0,
    "phase_in_steps": 10_000,
    "wrappers": [
        {"snake_gym.curricula:SizeCurriculum": {"sizes": [4, 6], "threshold": 0, "window": 20}},
        {"snake_gym.restarts:LateRestarts": {"min_fill": 0}},
        {"snake_gym.penalties:DeathPenalty": {"schedule": [[0, 0], [1000, 10]]}},
    ],
}
BOARDS = gym.make_vec("Snake-6x6-v0", 4).reset(seed=0)[0]


@pytest.fixture(autouse=True)
def no_gif(monkeypatch):
    monkeypatch.setattr(watching, "save_gif", lambda game, path: path.write_bytes(b"GIF"))


def command(words):
    return main([*words.split(), "--device", "cpu"])


def new_folder(**changes):
    return RunFolder.create(Path("run"), RunSettings().updated(SMALL | changes))


def finished(**changes):
    folder = new_folder(**changes)
    assert command("train --resume run") == 0
    return folder


def stopped_run(folder, at):
    run = Run(folder, lambda steps, score: steps == at and run.stop(), "cpu")
    with pytest.raises(KeyboardInterrupt):
        run.train()
    return run


def progress_of(run):
    return Progress.of_run(run.model.env, run._tracker.totals)


def q_values(path, observations=BOARDS):
    return RainbowDQN.load(path, device="cpu").q_values(observations)


def test_the_model_alone_carries_on_every_wrapper_and_the_totals():
    folder = new_folder(**RECIPE | {"wrappers": [*RECIPE["wrappers"], "gymnasium.wrappers.vector:NormalizeReward"]})
    before = progress_of(stopped_run(folder, 640))
    assert before.wrappers["SizeCurriculum 1"]["level"] == 1 and len(before.wrappers["LateRestarts 1"]["links"])
    folder.checkpoint.unlink()
    folder.log.unlink()

    after = progress_of(Run(folder, print, "cpu"))
    assert after.totals == before.totals and after.totals.record > 0
    assert after.wrappers["DeathPenalty 1"] == after.wrappers["LaneShaping 1"] == {"steps": 640}
    np.testing.assert_equal(after.wrappers, before.wrappers)
    assert after.reward_statistics["NormalizeReward 1"].count == before.reward_statistics["NormalizeReward 1"].count > 1
    resumed = stopped_run(folder, 656)
    assert resumed.model.env.unwrapped.env.unwrapped.get_sizes().max() == 6
    assert len(progress_of(resumed).wrappers["LateRestarts 1"]["links"]) >= len(
        after.wrappers["LateRestarts 1"]["links"]
    )


def test_a_checkpoint_from_a_crash_keeps_the_curriculum():
    folder = new_folder(**RECIPE)
    with pytest.raises(ZeroDivisionError):
        Run(folder, lambda steps, score: steps == 640 and 1 / 0, "cpu").train()
    wrappers = progress_of(Run(folder, print, "cpu")).wrappers
    assert wrappers["SizeCurriculum 1"]["level"] == 1 and wrappers["DeathPenalty 1"] == {"steps": 640}


def test_a_model_that_holds_no_progress_takes_it_from_the_log():
    folder = finished(**RECIPE)
    model = RainbowDQN.load(folder.model)
    del model.run_progress
    model.save(folder.model)
    progress = progress_of(Run(folder, print, "cpu"))
    assert progress.wrappers["SizeCurriculum 1"]["level"] == 1
    assert progress.wrappers["DeathPenalty 1"] == progress.wrappers["LaneShaping 1"] == {"steps": 800}
    assert progress.totals.games == folder.read_log()[-1]["rollout/games"]


def test_a_finished_run_is_extended_and_a_stop_loses_nothing_of_it():
    folder = finished(validations=2, **RECIPE, **{"resets.times": 1})
    names = ("model.zip", "evaluation.json", "settings.json", "game.gif", "learning_curve.png")
    files = {name: (folder.path / name).read_bytes() for name in names}
    log, updates = folder.read_log(), RainbowDQN.load(folder.model).n_updates

    kept = extending.extend(folder, 1600)
    stopped_run(folder, 1200)
    assert kept.path.name == "finished-at-800" and files == {name: (kept.path / name).read_bytes() for name in names}
    assert not folder.evaluation.exists() and not folder.gif.exists()
    assert command("train --resume run") == command(f"evaluate {kept.path} --games 1") == 0

    evaluation, rows = folder.read_evaluation(), folder.read_log()
    assert evaluation["training"]["steps"] == rows[-1][STEPS_COLUMN] == 1600
    assert [each["steps"] for each in evaluation["validation"]] == [400, 800, 1600]
    assert rows[: len(log)] == log and max(row.get("train/resets", 0) for row in rows) == 1
    assert np.diff([row["rollout/games"] for row in rows]).min() >= 0
    assert RainbowDQN.load(folder.model).n_updates > updates + 40 and folder.gif.exists()


def test_an_unfinished_run_is_extended_from_its_checkpoint():
    folder = new_folder()
    stopped_run(folder, 400)
    assert extending.extend(folder, 1200) is None
    assert Run(folder, print, "cpu").model.replay_buffer.stored == 400
    assert command("train --resume run --steps 1600") == 0
    assert RainbowDQN.load(folder.model).num_timesteps == 1600


def test_fewer_steps_than_are_done_change_nothing(capsys):
    folder = finished(steps=790)
    before = {path: path.read_bytes() for path in folder.path.glob("*.*")}
    assert command("train --resume run --steps 700") == 2 and "800 are done" in capsys.readouterr().err
    for steps in (790, 800):
        assert command(f"train --resume run --steps {steps}") == 0 and "already finished" in capsys.readouterr().out
    assert before == {path: path.read_bytes() for path in folder.path.glob("*.*")}
    folder.model.unlink()
    assert command("train --resume run --steps 2k") == 2 and folder.evaluation.exists()


@pytest.mark.parametrize("fixture", sorted(DATA.glob("format-*")), ids=lambda path: path.name)
def test_runs_of_every_format_are_extended_and_started_from(fixture, capsys):
    shutil.copytree(fixture / "run", "unfinished")
    shutil.copytree(fixture / "study", "study")
    shutil.copytree("study/rainbow/seed-0", "finished")
    assert command("train --resume study/rainbow/seed-0 --steps 800") == 2
    assert "belongs to a study" in capsys.readouterr().err
    assert command("train --from finished --steps 80 --set learning_rate=0 --out new") == 0
    np.testing.assert_allclose(q_values("new/model.zip").argmax(1), q_values("finished/model.zip").argmax(1))
    for name in ("unfinished", "finished"):
        updates = RainbowDQN.load(f"{name}/model.zip").n_updates
        assert command(f"train --resume {name} --steps 800") == 0
        model = RainbowDQN.load(f"{name}/model.zip")
        assert model.num_timesteps == 800 and model.n_updates > updates


def test_another_algorithm_is_extended_and_started_from():
    settings = {"env": "CartPole-v1", "algorithm": "stable_baselines3:DQN", "steps": 200, "eval_games": 1}
    RunFolder.create(Path("run"), RunSettings().updated(settings | {"buffer_size": 500, "policy_kwargs.net_arch": [8]}))
    assert command("train --resume run") == command("train --resume run --steps 300") == 0
    assert command("train --from run --set learning_rate=0 --steps 120 --out new") == 0
    old, new = Player.open("run").model, Player.open("new").model
    assert (old.num_timesteps, new.num_timesteps) == (300, 120)
    assert np.array_equal(old.q_net.parameters_to_vector(), new.q_net.parameters_to_vector())


def test_a_run_from_a_run_takes_its_weights_and_settings_and_needs_it_no_more(monkeypatch):
    source = finished(**RECIPE, gamma=0.9, head="quantile", n_atoms=7, **{"resets.times": 1})
    expected = q_values(source.model)
    with monkeypatch.context() as patch:
        patch.setattr(Run, "train", lambda run: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            command("train --from run --env Snake-10x10-v0 --steps 160 --set n_steps=2 --out new")
    shutil.rmtree("run")
    folder = RunFolder(Path("new"))
    assert np.array_equal(q_values(folder.model), expected)
    assert command("train --resume new") == 0

    model, settings = RainbowDQN.load(folder.model), folder.read_settings()
    assert (model.num_timesteps, model.gamma, model.n_steps, model.n_atoms) == (160, 0.9, 2, 7)
    assert 0 < model.n_updates < 10 and not np.array_equal(q_values(folder.model), expected)
    assert settings.lane_penalty == 1 and not settings.resets
    assert settings.wrappers[0]["snake_gym.curricula:SizeCurriculum"]["sizes"] == [[4, 4], [10, 10]]
    assert json.loads(folder.origin.read_text()) == {"model": "run", "steps": 800}


def test_a_run_from_a_file_takes_its_env_and_pace():
    env = gym.make_vec("Snake-6x6-v0", 4, observation="features")
    arguments = {"learning_starts": 16, "batch_size": 8, "gamma": 0.8, "noisy": False, "distributional": False}
    source = RainbowDQN("MlpPolicy", env, policy_kwargs={"net_arch": [8]}, **arguments).learn(80)
    source.save("mine")
    assert command("train --from mine --steps 80 --set learning_rate=0 --set eval_games=1 --out new") == 0
    model, features = RainbowDQN.load("new/model.zip"), env.reset(seed=0)[0]
    assert {name: getattr(model, name) for name in arguments} == arguments and model.n_envs == 4
    assert np.array_equal(model.q_values(features), source.q_values(features))


def test_a_file_whose_env_is_not_an_id_with_arguments_needs_it_stated(capsys):
    env = gym.make("CartPole-v1")
    RainbowDQN("MlpPolicy", env, learning_starts=16).save("plain")
    env.unwrapped.gravity = 20.0
    RainbowDQN("MlpPolicy", env, learning_starts=16).save("changed")
    assert command("train --from plain --steps 32 --set eval_games=1") == 0
    assert command("train --from changed --steps 32") == 2 and "state it with --env" in capsys.readouterr().err
    assert command("train --from changed --steps 32 --set eval_games=1 --env CartPole-v1") == 0


def test_a_run_from_a_normalised_model_keeps_its_statistics(capsys):
    normalised = {"env": "CartPole-v1", "wrappers": ["stable_baselines3.common.vec_env:VecNormalize"]}
    shutil.copy(finished(**normalised).model, "mine.zip")
    assert command("train --from run --set wrappers=[] --out new") == 2 and "VecNormalize" in capsys.readouterr().err
    assert command("train --from mine.zip --steps 96 --set eval_games=1 --out new") == 0
    assert Run(RunFolder(Path("new")), print, "cpu").model.get_vec_normalize_env().obs_rms.count > 890


@pytest.mark.parametrize(
    ("name", "agent", "is_shaped"), [("pretrained", "lanes", True), ("self-taught",) * 2 + (False,)]
)
def test_a_run_from_a_shipped_agent_takes_its_recipe_and_keeps_its_skill(name, agent, is_shaped):
    pace = "--n-envs 16 --steps 320 --set learning_starts=160 --set buffer_size=2000 --set batch_size=16"
    assert command(f"train --from {name} --env Snake-6x6-v0 {pace} --set eval_games=8 --out new") == 0
    folder = RunFolder(Path("new"))
    assert bool(folder.read_settings().lane_penalty) == is_shaped
    assert folder.read_evaluation()["noise_off"]["mean"] > 25
    assert RainbowDQN.load(folder.model).n_atoms == load_pretrained(agent=agent).n_atoms
    assert folder.read_log()[-1]["rollout/live_length_mean"] > 4  # It played by its weights from the first step.


def test_a_model_that_does_not_fit_the_settings_is_refused(capsys):
    finished(**RECIPE)
    for change, message in [
        ("--env CartPole-v1", "SnakePolicy reads"),
        ("--env-set observation=planes", "does not fit this run"),
        ("--set policy_kwargs.net_arch=[9,9]", "do not fit the network"),
        ("--set dueling=false", "do not fit the network"),
        ("--set policy_kwargs.noisy_sigma=0.1", "no effect"),
        ("--set algorithm=stable_baselines3:DQN", "cannot start from"),
    ]:
        assert command(f"train --from run {change} --out new") == 2
        assert message in capsys.readouterr().err and not Path("new").exists()
