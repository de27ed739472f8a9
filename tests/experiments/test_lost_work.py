"""Stops, kills, crashes, full disks and damaged files."""

import errno
import math
import shutil
import signal
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pytest
from processes import start, wait_until
from toy_envs import weights

from sb3_rainbow import RainbowDQN
from sb3_rainbow.experiments import stopping
from sb3_rainbow.experiments.cli import main
from sb3_rainbow.experiments.command_line import players, watching
from sb3_rainbow.experiments.command_line.actions import resume_command
from sb3_rainbow.experiments.runs import training, validation
from sb3_rainbow.experiments.runs.folder import STEPS_COLUMN, RunFolder
from sb3_rainbow.experiments.runs.settings import RunSettings
from sb3_rainbow.experiments.runs.training import Run
from sb3_rainbow.experiments.stopping import STOP_SIGNALS, StopRequest, on_stop_signals

SETTINGS = {"env": "Snake-6x6-v0", "n_envs": 16, "steps": 1600, "eval_games": 2, "validation_games": 2}
SETTINGS |= {"learning_starts": 64, "train_freq": 1, "batch_size": 8, "policy_kwargs.net_arch": [8, 8]}


def new_folder(name="run", **changes):
    return RunFolder.create(Path(name), RunSettings().updated(SETTINGS | changes))


def train(folder, at=None, happens=lambda run: run.stop()):
    """Trains, with something happening at step ``at``."""
    run = Run(folder, lambda steps, score: steps == at and happens(run), "cpu")
    run.train()
    return run


def stopped(folder, at, **options):
    with pytest.raises(KeyboardInterrupt):
        train(folder, at, **options)
    return folder


def kill(run):
    raise KeyboardInterrupt


def steps_of(path):
    return RainbowDQN.load(path).num_timesteps


def test_stopped_and_killed_runs_resume_to_the_same_weights(capsys):
    changes = {"resets.times": 2, "validations": 2, "priming_gradient_steps": 5, "checkpoint_every": 400}
    broken, whole = new_folder("broken", **changes), new_folder("whole", **changes)
    stopped(stopped(broken, 480), 1120, happens=kill)
    assert main(["train", "--resume", "broken", "--device", "cpu"]) == 0
    assert "Resuming from step 800 " in capsys.readouterr().out
    train(whole).finish()
    np.testing.assert_array_equal(*(weights(RainbowDQN.load(each.model)) for each in (broken, whole)))
    for column in (STEPS_COLUMN, "rollout/score_sum", "eval/mean_noise_on", "train/resets"):
        assert [row.get(column) for row in broken.read_log()] == [row.get(column) for row in whole.read_log()]
    assert max(row.get("train/resets", 0) for row in whole.read_log()) == 2


def test_the_command_saves_when_it_is_terminated(capsys):
    folder = new_folder("a b", steps=10**6, checkpoint_every=1000)
    process = start("train", "--resume", "a b")
    wait_until(folder.checkpoint.exists, process)
    assert main(["train", "--resume", "a b"]) == 2 and "Another process" in capsys.readouterr().err
    process.terminate()
    output = process.communicate()[0]
    assert process.returncode == 130 and "--resume 'a b'" in output
    assert f"Stopped at step {steps_of(folder.checkpoint):,}." in output


@pytest.mark.parametrize("number", STOP_SIGNALS, ids=lambda number: number.name)
def test_each_stop_signal_saves_even_when_it_comes_twice(number):
    before = signal.signal(number, signal.default_int_handler)
    try:
        folder = stopped(new_folder(), 160, happens=lambda run: [signal.raise_signal(number) for _ in range(2)])
    finally:
        signal.signal(number, before)
    assert steps_of(folder.model) == steps_of(folder.checkpoint) == 160


def test_a_later_ctrl_c_does_not_wait_and_nohup_is_respected(monkeypatch):
    stop = StopRequest()
    stop(signal.SIGINT)
    monkeypatch.setattr(stopping, "_ECHO_SECONDS", -1)
    stop(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt):
        stop(signal.SIGINT)
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with on_stop_signals():
        during = signal.signal(signal.SIGHUP, before)
    assert during == signal.SIG_IGN


@pytest.mark.parametrize(("which", "saved_at"), [(1, 800), (2, 1600), (3, 1600)], ids=["first", "last", "final"])
def test_a_stop_cuts_an_evaluation_short_and_the_resume_makes_up_for_it(which, saved_at, monkeypatch, capsys):
    folder, evaluate, calls = new_folder(validations=2), training.evaluate, []

    def terminated_once(*arguments, **options):
        calls.append(None)
        if len(calls) == which:
            signal.raise_signal(signal.SIGTERM)
            pytest.fail("the evaluation went on")
        return evaluate(*arguments, **options)

    for module in (training, validation):
        monkeypatch.setattr(module, "evaluate", terminated_once)
    assert main(["train", "--resume", "run"]) == 130 and "Carry on with" in capsys.readouterr().out
    assert steps_of(folder.model) == saved_at
    assert main(["train", "--resume", "run"]) == 0 and len(folder.read_evaluation()["validation"]) == 2


def test_saves_follow_the_clock_and_slow_checkpoints_come_less_often(monkeypatch):
    now, saves = [0.0], {"model": [], "checkpoint": []}

    def slow_checkpoint(*_):
        saves["checkpoint"].append(now[0])
        now[0] += 10

    monkeypatch.setattr(training, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    monkeypatch.setattr(training, "save_model", lambda *_: saves["model"].append(now[0]))
    monkeypatch.setattr(RainbowDQN, "save_checkpoint", slow_checkpoint)
    Run(new_folder(), lambda *_: now.__setitem__(0, now[0] + 5), "cpu").train()
    assert saves["checkpoint"] == [60, 270, 480]
    assert max(np.diff([0, *saves["model"]])) == 60


def test_a_checkpoint_that_does_not_fit_costs_only_the_buffer(monkeypatch, capsys):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(RainbowDQN, "save_checkpoint", full_disk)
    folder = stopped(new_folder(checkpoint_every=400), 1120)
    assert steps_of(folder.model) == 1120 and "not the checkpoint" in capsys.readouterr().err
    log, run = folder.read_log(), Run(folder, print, "cpu")
    assert run.model.num_timesteps == 1120
    run.train()
    assert steps_of(folder.model) == 1600 and folder.read_log()[: len(log)] == log
    assert np.diff([row["rollout/games"] for row in folder.read_log()]).min() >= 0


def test_a_checkpoint_makes_way_for_the_model_on_a_full_disk(monkeypatch, capsys):
    folder, save_model = stopped(new_folder(), 160), training.save_model

    def save_if_there_is_room(model, path):
        if folder.checkpoint.exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        save_model(model, path)

    monkeypatch.setattr(training, "save_model", save_if_there_is_room)
    train(folder)
    assert steps_of(folder.model) == 1600 and "to make room" in capsys.readouterr().err


def test_a_checkpoint_that_leaves_no_room_for_a_model_is_not_kept(monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    folder = stopped(new_folder(), 160)
    assert steps_of(folder.model) == 160 and not folder.checkpoint.exists()
    assert "no room for the next model" in capsys.readouterr().err


def test_a_stop_while_the_gif_is_recorded_is_made_up_for(monkeypatch, capsys):
    folder = new_folder()
    with monkeypatch.context() as patch:
        patch.setattr(watching, "save_gif", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert main(["train", "--resume", "run"]) == 130 and "Carry on with" in capsys.readouterr().out
    assert not folder.gif.exists()
    assert main(["train", "--resume", "run"]) == 0 and folder.gif.read_bytes().startswith(b"GIF")


@pytest.mark.parametrize(("buffer_size", "resumes_from"), [(2000, 160), (320, 800)])
def test_an_older_checkpoint_never_replaces_the_model(buffer_size, resumes_from):
    folder = stopped(new_folder(buffer_size=buffer_size), 160)
    shutil.copy(folder.checkpoint, "older.zip")
    stopped(folder, 800)
    shutil.copy("older.zip", folder.checkpoint)
    assert Run(folder, print, "cpu").model.num_timesteps == resumes_from
    stopped(folder, resumes_from + 16)
    assert steps_of(folder.model) == max(800, resumes_from + 16)


def test_a_finished_model_is_only_evaluated_again():
    folder = new_folder(validations=2)
    train(folder).finish()
    evaluation, kept = folder.read_evaluation(), [path.read_bytes() for path in (folder.model, folder.log)]
    folder.evaluation.unlink()
    assert main(["train", "--resume", "run"]) == 0
    assert [path.read_bytes() for path in (folder.model, folder.log)] == kept
    assert folder.read_evaluation() | {"training": None} == evaluation | {"training": None}


def test_a_best_model_from_after_the_checkpoint_is_not_replaced_by_a_worse_one():
    folder = stopped(new_folder(validations=4, env="Snake-10x10-v0"), 480)
    players.Player.open("pretrained", "Snake-10x10-v0").model.save(folder.best_model)
    best = folder.best_model.read_bytes()
    train(folder)
    assert folder.best_model.read_bytes() == best


def test_a_crash_keeps_the_model_and_the_buffer():
    folder = new_folder()
    with pytest.raises(ZeroDivisionError):
        train(folder, 800, lambda run: 1 / 0)
    model = Run(folder, print, "cpu").model
    assert steps_of(folder.model) == model.num_timesteps == 800 and model.replay_buffer.stored > 700
    assert train(folder).model.num_timesteps == 1600


@pytest.mark.parametrize("then", [lambda run: None, lambda run: run.stop(), lambda run: 1 / 0])
def test_diverged_weights_never_replace_good_ones(then):
    def diverge(run):
        next(run.model.policy.parameters()).data.fill_(math.nan)
        then(run)

    folder = stopped(new_folder(prioritized=False), 160)
    good = [path.read_bytes() for path in (folder.model, folder.checkpoint)]
    with pytest.raises((FloatingPointError, ZeroDivisionError)):
        train(folder, 320, diverge)
    assert [path.read_bytes() for path in (folder.model, folder.checkpoint)] == good


def test_a_damaged_file_is_named(capsys):
    folder = stopped(new_folder(validations=4), 640)
    for path in (folder.settings_file, folder.log, folder.checkpoint, folder.validations, folder.evaluation):
        whole = path.read_bytes() if path.exists() else b""
        for damage in (b"\xff\x00\n", b"[1]\n", b'{"a": 1}\n'):
            path.write_bytes(damage)
            assert main(["train", "--resume", "run"]) == 2 and f"{path} cannot be read" in capsys.readouterr().err
        path.write_bytes(whole)


def test_a_torn_log_line_and_a_damaged_model_beside_a_checkpoint_do_no_harm():
    folder = stopped(new_folder(), 1120)
    log = folder.read_log()
    folder.log.write_text(folder.log.read_text() + "1,2e")
    folder.model.write_bytes(b"PK")
    train(folder)
    assert steps_of(folder.model) == 1600 and folder.read_log()[: len(log)] == log != []


def test_the_resume_hint_is_quoted_for_windows():
    assert resume_command(PureWindowsPath(r"runs\a&b"), "win32").endswith(r'--resume "runs\a&b"')
