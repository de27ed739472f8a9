import csv
import dataclasses
import json
import shutil
import signal
from pathlib import Path

import gymnasium as gym
import numba
import numpy as np
import psutil
import pytest
import torch as th
from PIL import Image
from processes import start, wait_until

from sb3_rainbow import RainbowDQN, SnakePolicy
from sb3_rainbow.experiments.cli import main
from sb3_rainbow.experiments.runs.folder import STEPS_COLUMN, RunFolder
from sb3_rainbow.experiments.runs.training import Run
from sb3_rainbow.experiments.studies import BUILT_IN_STUDIES, folders, timing
from sb3_rainbow.experiments.studies.plan import read_study
from sb3_rainbow.experiments.studies.summaries import RunResult, compare, interquartile_mean, interval_across_seeds

SETTINGS = """
[settings]
env = "Snake-6x6-v0"
n_envs = 16
steps = 1600
eval_games = 4
validations = 2
validation_games = 2
batch_size = 16
"""
ODD_NAME = "=1+$x^$|../*b*"


def written(text, name="mine.toml", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def test_a_study_survives_a_failure_repeats_nothing_and_mixes_nothing(capsys):
    variants = f"[variants]\nplain = {{}}\n'{ODD_NAME}' = {{ noisy = false }}\n"
    name = written(f"seeds = [3]\n{SETTINGS}{variants}diverges = {{ learning_rate = 1e38 }}\n")
    assert main(["study", name]) == 1
    out = Path("studies/mine")
    report = (out / "report.md").read_text()
    assert "2 of 3 runs finished" in report and "| diverges, seed 3 | " in report and "cannot separate" in report
    assert r"=1+\$x^\$\|../\*b\*" in report and all(Image.open(path).width for path in out.glob("*.png"))
    rows = list(csv.DictReader((out / "results.csv").open()))
    assert [row["variant"] for row in rows] == ["plain", f"'{ODD_NAME}"]
    plain = RunFolder(out / "plain" / "seed-3")
    assert float(rows[0]["mean_noise_on"]) == plain.read_evaluation()["noise_on"]["mean"]
    checkpoints = list(csv.DictReader((out / "checkpoints.csv").open()))
    assert [(row["variant"], row["steps"]) for row in checkpoints[:2]] == [("plain", "800"), ("plain", "1600")]
    assert [bool(row["sigma"]) for row in checkpoints] == [True, True, False, False]
    assert float(checkpoints[1]["mean_noise_off"]) == plain.read_evaluation()["validation"][1]["noise_off"]["mean"]

    def models():
        return {path: path.stat().st_mtime_ns for path in out.glob("*/*/model.zip")}

    before = models()
    assert len(before) == 2 and main(["study", written(f"seeds = [3]\n{SETTINGS}{variants}")]) == 0
    assert main(["study", name, "--set", "gamma=0.5"]) == 2
    assert "gamma was None and is now 0.5" in capsys.readouterr().err and models() == before

    follower = f'seeds = [3]\nreuse = "mine"\nlarge_evaluation = 20\n{SETTINGS}[variants.again]'
    assert main(["study", written(follower, "next.toml")]) == 0
    assert "1 of 1 runs" in capsys.readouterr().out
    assert "| again | noise on | 20 |" in Path("studies/next/report.md").read_text()

    for damaged in (out / "study.json", plain.evaluation, plain.hyperparameters, plain.settings_file, plain.log):
        whole = damaged.read_bytes()
        damaged.write_text("[1]\n")
        assert main(["study", name]) == 2 and f"{damaged} cannot be read" in capsys.readouterr().err
        damaged.write_bytes(whole)


def test_a_stop_signal_to_the_parent_a_worker_or_both_saves_the_run():
    arguments = "study", written(f"seeds = 2\n{SETTINGS}[variants.a]"), "--steps", "1M", "--workers", "1"
    folder, steps = RunFolder(Path("studies/mine/a/seed-0")), 0
    for number, to_parent, to_worker in [(signal.SIGINT, 1, 0), (signal.SIGTERM, 0, 1), (signal.SIGTERM, 1, 1)]:
        output = folder.path / "output.txt"
        output.unlink(missing_ok=True)
        process = start(*arguments, "--cpus-per-run", "1")
        wait_until(lambda: any(row[STEPS_COLUMN] > steps for row in folder.read_log()), process)  # noqa: B023
        for target in psutil.Process(process.pid).children() * to_worker + [process] * to_parent:
            target.send_signal(number)
        assert "Stopping" in process.communicate()[0] and process.returncode == 130
        assert output.read_text().startswith(f"Starting from step {steps}\n")
        before, steps = steps, RainbowDQN.load(folder.checkpoint).num_timesteps
        assert before < steps == RainbowDQN.load(folder.model).num_timesteps
    assert not Path("studies/mine/a/seed-1/output.txt").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 3\n[variants.a]", "'seed' is unknown"),
        ("seeds = [1, 1]\n[variants.a]", "seeds = [1, 1]"),
        ("seeds = 2", "no variants"),
        ("[variants]\na = 3", "variants.a = 3 must be a table"),
        ("[variants.a]\nseed = 1", "variants.a.seed"),
        (
            "[variants.a]\n[variants.b]\ndoubel = false",
            "[variants.b] with [settings]: RainbowDQN has no hyperparameter",
        ),
        ("[variants.a]\nnoisy = 'no'", "noisy='no'"),
        ("[settings]\nsteps = 0.5\n[variants.a]", "[settings]: steps=0.5"),
        ("[settings]\nenv = 'Snek-v0'\n[variants.a]", "Snek"),
        ("[variants.a]\nenv_kwargs.hight = 5", "'hight'"),
        ("[variants.a]\n[variants.b]\nsteps = 500", "[variants.b] with [settings]: steps=500 allows no update"),
        ("[variants.a]\ntraining_env_kwargs.width = 8", "changes the observation space"),
        ("[variants.a]\ngamma = ", "mine.toml: Invalid value"),
        ("[variants.a]\ngamma =\N{NO-BREAK SPACE}0.9", r"'gamma =\xa00.9' is not TOML"),
    ],
)
def test_a_mistake_is_named_before_anything_trains(text, message, capsys):
    assert main(["study", written(text)]) == 2
    assert message in capsys.readouterr().err and not Path("studies").exists()


def test_files_as_windows_saves_them():
    text = f'title = "Étude"\n{SETTINGS}[variants.a]\n'
    assert read_study(written(text.replace("\n", "\r\n"), encoding="utf-8-sig"), {}) == read_study(written(text), {})
    with pytest.raises(ValueError, match="save it as UTF-8"):
        read_study(written(text, encoding="utf-16"), {})


def test_a_folder_of_other_files_is_left_alone(capsys):
    assert main(["study", written(f"{SETTINGS}[variants.a]"), "--out", "."]) == 2
    assert "not a study folder" in capsys.readouterr().err


def test_names_that_differ_get_folders_that_differ():
    study = read_study(written(f"{SETTINGS}[variants]\n'a b' = {{}}\n'a-b' = {{}}\n'A b' = {{}}\n'..' = {{}}"), {}, 1)
    paths = [run.folder.path.resolve() for run in study.runs(Path("out"))]
    assert len({str(path).lower() for path in paths}) == 4
    assert {path.parents[1] for path in paths} == {Path("out").resolve()}


PUBLISHED = sorted(map(str, Path(__file__).parents[2].glob("docs/findings/*/study.toml")))


@pytest.mark.parametrize("name", [*BUILT_IN_STUDIES, *PUBLISHED])
def test_built_in_and_published_studies_have_five_seeds_and_distinct_variants(name):
    study = read_study(name, {"env": "CartPole-v1"} if "lunar" in name else {})  # Box2D is not in the dev extra.
    distinct = {json.dumps(dataclasses.asdict(each), sort_keys=True) for each in study.variants.values()}
    assert len(study.seeds) == 5 and len(distinct) == len(study.variants) > 1


def test_ladder_on_another_env_drops_snakes_pacing():
    settings = read_study("ladder", {"env": "CartPole-v1"}).variants["dqn"]
    assert (gym.spec(settings.env).name, settings.n_envs) == ("CartPole", 1)


def test_equal_wall_time_scales_steps_by_speed_and_measures_once(monkeypatch):
    text = f"equal_wall_time = true\n{SETTINGS}[variants]\na = {{}}\nb = {{ double = false }}\n"
    timings = iter([{"a": 100, "b": 250}, {"a": 50, "c": 40}])  # The machine has halved its speed by the second.
    monkeypatch.setattr(folders, "steps_per_second", lambda *_: next(timings))

    def planned_steps(text):
        return [run.settings.steps for run in folders.claim(read_study(written(text), {}, 1), Path("out"), 1, "cpu")]

    assert planned_steps(text) == planned_steps(text) == [1600, 4000]
    assert planned_steps(text + "c = { noisy = false }") == [1600, 4000, 1280]


def test_variants_are_timed_in_turns_under_a_runs_thread_limits(monkeypatch):
    study = read_study(written(f"{SETTINGS}[variants]\na = {{}}\nb = {{ double = false }}"), {})
    monkeypatch.setattr(timing, "_TURN_SECONDS", 0)
    one_turn, turns = timing._one_turn, []

    def turn_with_a_slow_start(model):
        assert one_turn(model) > 0
        turns.append((model.double, th.get_num_threads(), numba.get_num_threads()))
        return (100 if model.double else 250) / (3 if len(turns) <= 5 else 1)

    monkeypatch.setattr(timing, "_one_turn", turn_with_a_slow_start)
    threads_before = numba.get_num_threads(), th.get_num_threads()  # Starting numba changes torch's count.
    assert timing.steps_per_second(study.variants, 1, "cpu") == {"a": 100, "b": 250}
    assert turns == [(True, 1, 1), (False, 1, 1)] * timing._TURNS
    assert (numba.get_num_threads(), th.get_num_threads()) == threads_before


def test_new_seeds_and_variants_take_the_defaults_that_their_folder_began_with(monkeypatch):
    text = f"seeds = 1\n{SETTINGS}[variants]\na = {{}}\n"
    first = folders.claim(read_study(written(text), {}), Path("out"), 1, "cpu")[0].folder
    older = {"n_steps": 9, "n_atoms": 51, "learning_rate": "HoldThenDecay(peak=0.25)", "since_dropped": True}
    older["train_freq"] = [7, "<TrainFrequencyUnit.STEP: 'step'>"]
    stored = first.read_hyperparameters() | older
    del stored["tau"], stored["head"]  # Since added.
    first.hyperparameters.write_text(json.dumps(stored))
    defaults = SnakePolicy.default_hyperparameters
    monkeypatch.setattr(SnakePolicy, "default_hyperparameters", lambda *given: defaults(*given) | {"head": "quantile"})

    runs = folders.claim(read_study(written(text + "b = { n_steps = 2 }"), {}, 2), Path("out"), 1, "cpu")
    models = [Run(run.folder, print, "cpu").model for run in runs]
    assert [(model.n_steps, model.seed) for model in models] == [(9, 0), (2, 0), (9, 1), (2, 1)]
    assert {(model.learning_rate.peak, model.train_freq.frequency, model.tau) for model in models} == {(0.25, 7, 1)}
    assert {type(model.policy.head).__name__ for model in models} == {"CategoricalHead"}


def test_statistics_on_known_answers():
    assert interquartile_mean([0, 1, 2, 3, 4, 5, 6, 1000]) == 3.5
    assert compare([3, 5], [1, 3, 4]) == (pytest.approx(4.5 / 6), False)
    assert compare([7, 8, 9], [1, 2, 3]) == (1, False)  # One chance in ten for equal variants.
    assert compare([1, 2, 3, 4], [6, 7, 8, 9]) == (0, True)
    assert compare([500] * 3, [200] * 3) == (1, False) and compare([500] * 4, [200] * 4) == (1, True)
    assert compare([500] * 5, [500] * 5) == (0.5, False) and compare([2], [1]) == (1, False)
    assert interval_across_seeds([1]) is None
    assert interval_across_seeds([1, 3]) == pytest.approx((2 - 12.706, 2 + 12.706), abs=1e-3)


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
@pytest.mark.parametrize("share_that_fail", [0, 0.2])
def test_the_interval_across_seeds_covers_what_it_claims(seeds, share_that_fail):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(20_000, seeds)) - 10 * (rng.random((20_000, seeds)) < share_that_fail)
    truth = interquartile_mean(scores.ravel())
    low, high = np.transpose([interval_across_seeds(study) for study in scores[:500]])
    assert 0.91 < np.mean((low <= truth) & (truth <= high)) < 0.998


@pytest.mark.parametrize(("means", "fall"), [([1, 5, 9], 0), ([10, 78, 60, 18, 90, 80], 60)])
def test_the_largest_fall_is_from_the_best_earlier_checkpoint(means, fall):
    evaluation = {"validation": [{"noise_off": {"mean": mean}} for mean in means]}
    assert RunResult("a", 0, [], evaluation, None).largest_fall("noise_off") == fall


def test_windows_average_games_not_log_rows():
    totals = [(10, 10, 10), (15, 11, 30), (20, 20, 30), (90, 20, 30), (100, 22, 44)]
    log = [
        dict(zip(("time/total_timesteps", "rollout/games", "rollout/score_sum"), row, strict=True)) for row in totals
    ]
    means = RunResult("a", 0, log, {"training": {"steps": 100}}, None).window_means()
    np.testing.assert_array_equal(means, [1, 2, *[np.nan] * 7, 7])


@pytest.mark.parametrize("fixture", sorted((Path(__file__).parents[1] / "data").glob("format-*")), ids=lambda p: p.name)
def test_folders_of_every_format_version_carry_on(fixture):
    shutil.copytree(fixture, "old")
    assert main(["train", "--resume", "old/run"]) == 0
    assert RunFolder(Path("old/run")).read_evaluation()["training"]["steps"] == 640
    for name in ("CartPole-v1", "Blackjack-v1"):
        assert main(["train", "--resume", f"old/more/{name}"]) == 0
        model, stopped = (
            RainbowDQN.load(f"old/more/{name}/model.zip"),
            json.loads(Path("old/more/expected.json").read_text()),
        )
        assert (model.num_timesteps, model.n_updates) == (200, stopped[name]["updates"] + 50)
    assert main(["study", "old/study.toml", "--out", "old/study"]) == 0
    assert Path("old/study/results.csv").read_text() == (fixture / "study" / "results.csv").read_text()
    assert main(["study", "old/study.toml", "--out", "old/study", "--seeds", "2"]) == 0


def test_a_folder_keeps_the_built_in_study_that_began_it(monkeypatch):
    path = Path(written(f"seeds = 1\n{SETTINGS}[variants]\na = {{}}\n", "shipped.toml"))
    monkeypatch.setitem(BUILT_IN_STUDIES, "shipped", path)
    assert main(["study", "shipped"]) == 0
    path.write_text(f"{SETTINGS}[variants]\na = {{ steps = 3200 }}\nb = {{}}\n")
    assert main(["study", "shipped", "--seeds", "2"]) == 0
    rows = csv.DictReader(Path("studies/shipped/results.csv").read_text().splitlines())
    assert [(row["variant"], row["steps"]) for row in rows] == [("a", "1600")] * 2


def test_a_folder_from_before_that_gets_the_built_in_studies_of_its_day():
    shutil.copytree(Path(__file__).parents[1] / "data" / "format-2" / "study", "old")
    for _ in range(2):  # The first round rewrites the manifest.
        study = read_study("encodings", {}, 1, folders.built_in_as_begun("encodings", Path("old")))
        assert study.variants["board with cnn"].steps == 3_000_000
        folders.claim(read_study(written(f"{SETTINGS}[variants]\nnew = {{}}"), {}, 1), Path("old"), 1, "cpu")
