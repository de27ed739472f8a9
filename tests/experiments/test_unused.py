"""A setting takes effect or is refused, unless it came with a recipe."""

import json
import shlex
from pathlib import Path

import pytest

from sb3_rainbow import RainbowDQN
from sb3_rainbow.experiments.cli import main
from sb3_rainbow.experiments.runs import building, unused
from sb3_rainbow.experiments.runs.folder import RunFolder
from sb3_rainbow.experiments.runs.settings import RunSettings, settings_for
from sb3_rainbow.experiments.studies import folders
from sb3_rainbow.experiments.studies.plan import read_study

CARTPOLE = "train --env CartPole-v1 --steps 2k"
SHARED = "seeds = 1\n[settings]\nenv = 'Snake-6x6-v0'\nn_envs = 8\nsteps = 2000\n"


def study(text, **changes):
    Path("mine.toml").write_text(SHARED + text)
    return read_study("mine.toml", changes, out=Path("out"))


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (f"{CARTPOLE} --set validation_games=64", "validation_games"),
        ("train --set phase_in_steps=100", "phase_in_steps"),
        (f"{CARTPOLE} --set peak_learning_rate=0.1 --set learning_rate=0.1", "peak_learning_rate"),
        (f"{CARTPOLE} --set lane_penalty=1", "lane_penalty"),
        (f"{CARTPOLE} --set tensorboard_log=logs", "tensorboard_log"),
        (f"{CARTPOLE} --set hyperparameters.verbose=1", "verbose"),
        (f"{CARTPOLE} --set resets.every_gradient_steps=1e6", "resets"),
        (f"{CARTPOLE} --set \"resets={{'times': 1, 'shrink': 0.5}}\"", "resets.shrink"),
        ("train --env CartPole-v1 --steps 90 --set learning_starts=9 --set priming_gradient_steps=5", "priming_"),
        (f"{CARTPOLE} --set algorithm=stable_baselines3:DQN --set noisy=false", "noisy"),
        (f"{CARTPOLE} --set algorithm=stable_baselines3:PPO --set sde_sample_freq=4", "sde_sample_freq"),
        ("train --env Snake-6x6-v0 --n-envs 8 --env-set view_radius=2", "env_kwargs.view_radius"),
        ("watch greedy --noise", "--noise"),
        ("watch greedy --gif a.gif --speed 5", "--speed"),
    ],
)
def test_a_users_setting_without_effect_is_refused(words, name, tmp_path, capsys):
    assert main(shlex.split(words)) == 2
    error = capsys.readouterr().err
    assert f"error: {name}" in error and "no effect" in error and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"{CARTPOLE} --set steps=3000", "--steps and --set steps disagree"),
        ("train --env-set height=6 --set env_kwargs.height=8", "disagree"),
        (f"{CARTPOLE} --set device=cpu", "--device"),
        (f"{CARTPOLE} --set resets.times=2 --set resets.max_resets=1", "not both"),
        (f"{CARTPOLE} --set algorithm=stable_baselines3:SAC", "SAC refuses"),
        ("watch greedy --speed 0", "--speed=0"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(words, message, capsys):
    assert main(words.split()) == 2 and message in capsys.readouterr().err


def test_a_presets_value_gives_way_to_the_users():
    settings = settings_for("self-taught", {"learning_rate": 0.01, "replay_ratio": 4, "buffer_size": 10_000})
    model = building.check(settings, "cpu").model
    assert (model.learning_rate, model.replay_ratio, settings.peak_learning_rate) == (0.01, 4, None)

    unshaped = {"lane_penalty": 0, "crash_penalty": 0, "pocket_penalty": 0, "buffer_size": 10_000}
    checked = building.check(settings_for("quick", unshaped), "cpu")
    assert checked.settings.phase_in_steps == 0 and "phase_in_steps" in checked.unused
    assert settings_for(None, {"wrappers": []}).wrappers is None


class Strict(RainbowDQN):
    def __init__(self, *arguments, alpha=None, **settings):
        if alpha is not None and not settings.get("prioritized", True):
            raise ValueError("alpha would have no effect, since prioritized is off.")
        super().__init__(*arguments, alpha=alpha, **settings)


def test_what_the_constructor_refuses_as_without_effect_is_dropped_from_shared_settings(monkeypatch):
    monkeypatch.setattr(RunSettings, "algorithm_class", Strict)
    variants = study("alpha = 0.9\n[variants]\nper = {}\nuniform = { prioritized = false }").variants
    assert [each.hyperparameters for each in variants.values()] == [{"alpha": 0.9}, {"prioritized": False}]
    with pytest.raises(ValueError, match=r"variants\.a.*alpha would have no effect"):
        study("prioritized = false\n[variants.a]\nalpha = 0.9")
    assert unused.named_in(ValueError("gamma=2 is not allowed"), {"gamma": 2}) is None


def test_a_shared_setting_gives_way_to_a_variants():
    shared = "validation_games = 3\nlearning_rate = 0.5\nn_atoms = 11\nrisk.cvar.share = 0.5\n"
    variants = study(f"""{shared}[variants]
        quiet = {{ validations = 0, peak_learning_rate = 0.25, risk = {{ neutral = {{}} }} }}
        dqn = {{ algorithm = "stable_baselines3:DQN" }}
    """).variants
    assert (variants["quiet"].validation_games, variants["dqn"].validation_games) == (64, 3)
    assert variants["quiet"].hyperparameters == {"n_atoms": 11, "risk": {"neutral": {}}}
    assert variants["dqn"].hyperparameters == {"learning_rate": 0.5}
    assert study("validation_games = 3\n[variants.a]", validations=0).variants["a"].validation_games == 64


@pytest.mark.parametrize(
    ("text", "changes", "name"),
    [
        ("[variants.a]\nphase_in_steps = 5", {}, "phase_in_steps"),
        ("phase_in_steps = 5\n[variants.a]", {}, "phase_in_steps"),
        ("[variants.a]\nvalidations = 0", {"validation_games": 5}, "validation_games"),
        ("[variants]\na = { gamma = 0.5 }\nb = { gamma = 0.6 }", {"gamma": 0.9}, "gamma"),
    ],
)
def test_a_studys_setting_that_nothing_uses_is_refused(text, changes, name):
    with pytest.raises(ValueError, match=f"{name} would have no effect"):
        study(text, **changes)


def test_equal_wall_time_refuses_the_steps_that_it_would_replace():
    Path("mine.toml").write_text(f"equal_wall_time = true\n{SHARED}[variants]\na = {{}}\nb = {{ steps = 3000 }}")
    with pytest.raises(ValueError, match=r"variants\.b.*steps would have no effect"):
        read_study("mine.toml", {})


def test_a_folder_that_began_with_a_setting_without_effect_carries_on_with_it_or_without():
    (run,) = folders.claim(study("[variants.a]"), Path("out"), 1, "cpu")
    stored = json.loads(run.folder.settings_file.read_text()) | {"phase_in_steps": 5}
    del stored["eval_max_steps"]
    run.folder.settings_file.write_text(json.dumps(stored))
    for text in ("[variants.a]\nphase_in_steps = 5", "[variants.a]"):
        assert folders.claim(study(text), Path("out"), 1, "cpu") == [run]
    with pytest.raises(ValueError, match="no effect"):
        study("[variants.a]\nphase_in_steps = 6")


def test_max_steps_cuts_the_games_of_a_runs_evaluation():
    words = "train --env MountainCar-v0 --steps 64 --set learning_starts=32 --set eval_games=2 --max-steps 7 --out run"
    assert main([*words.split(), "--set", "validations=1"]) == 0
    evaluation = RunFolder(Path("run")).read_evaluation()
    assert evaluation["noise_off"]["scores"] == [-7, -7] and evaluation["validation"][0]["noise_off"]["mean"] == -7


def test_hyperparameters_json_says_what_was_really_used():
    words = "train --env CartPole-v1 --steps 64 --set learning_starts=32 --set eval_games=1 --out"
    assert main([*words.split(), "plain", "--set", "prioritized=false", "--set", "distributional=false"]) == 0
    assert main([*words.split(), "epsilon", "--set", "exploration_final_eps=0.2"]) == 0
    plain, epsilon = (RunFolder(Path(name)).read_hyperparameters() for name in ("plain", "epsilon"))
    unused = ("alpha", "beta_initial", "beta_anneal_steps", "n_atoms", "exploration_final_eps")
    assert [plain[name] for name in unused] == [None] * 5
    assert [epsilon[name] for name in unused] == [0.5, 0.4, 100_000, 51, 0.2]
    assert "EpsilonGreedy" in str(epsilon["exploration"])
