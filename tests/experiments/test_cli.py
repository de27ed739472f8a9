import io
import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from PIL import Image

from sb3_rainbow import RainbowDQN, evaluate, load_pretrained
from sb3_rainbow.experiments.cli import main
from sb3_rainbow.experiments.runs.building import check, task_for
from sb3_rainbow.experiments.runs.folder import RunFolder
from sb3_rainbow.experiments.runs.settings import settings_for
from sb3_rainbow.experiments.snake import PRESETS, SOLVER_NAMES
from sb3_rainbow.experiments.studies.plan import read_study
from snake_gym.solvers import SOLVERS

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
    assert main(["train", *SMALL, "--steps", "1.1k"]) == main(["train", "--resume", str(run)]) == 0
    assert (run / "model.zip").read_bytes() == saved and run.with_name("Snake-6x6-v0-2").is_dir()


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1"])
def test_train_takes_any_discrete_env(env_id, tmp_path):
    assert main(["train", "--env", env_id, "--steps", "1100", "--set", "eval_games=4", "--out", "a b"]) == 0
    assert RainbowDQN.load(tmp_path / "a b" / "model.zip").n_updates == 50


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
        (["train", "--steps", "640", "--set", "learning_starts=5000"], "allows no update"),
        (["train", "--env", "CartPole-v1", "--steps", "1000"], "allows no update"),
        (["train", "--set", "gradient_steps=0"], "allows no update"),
        (["train", "--set", "training_env_kwargs.height=10"], "changes the observation space"),
        (["train", "--set", "training_env_kwargs.actions=absolute"], "changes the action space"),
        (["train", "--env", "nowhere:My-v0"], "nowhere"),
        (["train", "--set", "policy_kwargs.activation_fn=Tanh"], "activation_fn='Tanh' cannot be imported"),
        (["train", "--set", "algorithm=pathlib:Path"], "not a Stable-Baselines3 algorithm"),
        (["train", "--env", "CartPole-v1", "--set", "use_masking=true"], "action_masks"),
        (["train", "--set", "wrappers=[3]"], "wrappers has 3"),
        (["train", "--env-set", "height={4}"], "cannot be stored"),
        (["study", "ladder", "--ray", "auto", "--device", "cuda"], "add --gpus-per-run"),
        (["train", "--device", "abacus"], "abacus"),
        (["train", "--resume", "nowhere"], "not a run folder"),
        (["train", "--resume", "nowhere", "--seed", "0"], "leave out --seed"),
        (["train", "--resume", "nowhere", "--steps", "5"], "not a run folder"),
        (["train", "--resume", "nowhere", "--from", "pretrained"], "give only one"),
        (["train", "--from", "greedy"], "no weights"),
        (["train", "--from", "nothing"], "no model at nothing"),
        (["train", "--set", "policy_kwargs.net_arch=[1000000000000]"], "does not fit in memory"),
        (["evaluate", "nothing"], "no model at nothing"),
        (["evaluate", "pretrained", "--env", "CartPole-v1"], "no pretrained agent"),
        (["evaluate", "cycle", "--env-set", "height=5", "--env-set", "width=5"], "odd"),
        (["watch", "greedy", "--gif", "model.zip"], ".gif"),
    ],
)
def test_mistakes_are_named_and_leave_nothing_behind(arguments, message, tmp_path, capsys):
    assert main(arguments) == 2
    error = capsys.readouterr().err
    assert message in error and "Traceback" not in error and not list(tmp_path.iterdir())


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_build_and_are_evaluated_on_the_default_rules(preset):
    settings = settings_for(preset, {})
    small = settings.updated({"buffer_size": 10_000})
    assert check(small, "cpu").settings == small  # None of them is without effect.
    assert (task := task_for(settings)).id == settings.env and not task.vector_wrappers
    assert task.kwargs.keys() <= {"observation"}


@pytest.mark.parametrize("change", ["env_kwargs.width=7", "env_kwargs.observation=window", "policy=CnnPolicy"])
def test_default_preset_gives_way_where_it_does_not_fit(change, capsys):
    assert main(["train", *SMALL, "--steps", "1.1k", "--set", change]) == 0
    assert "smaller boards" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("board", "sizes"),
    [
        ((8, 12), [[6, 6], [8, 8], [8, 10], [8, 12]]),
        ((4, 4), [[4, 4]]),
        ((30, 30), [*([n, n] for n in range(6, 17, 2)), [30, 30]]),
    ],
)
def test_the_default_curriculum_ends_on_the_envs_own_board(board, sizes):
    settings = settings_for(None, {"env_kwargs.height": board[0], "env_kwargs.width": board[1]})
    assert next(iter(settings.wrappers[0].values()))["sizes"] == sizes


@pytest.mark.parametrize(
    ("changes", "head"),
    [
        ({"n_atoms": 21}, "CategoricalHead"),
        ({"v_min": -3}, "CategoricalHead"),
        ({"head": "quantile"}, "QuantileHead"),
        ({"distributional": False}, "ScalarHead"),
        ({"exploration_final_eps": 0.2}, "CentredHead"),
        ({"risk": "cvar"}, "CentredHead"),
        ({"noisy": False}, "CentredHead"),
    ],
)
def test_a_users_setting_outranks_the_default_presets_parts(changes, head):
    model = check(settings_for(None, changes | {"buffer_size": 10_000}), "cpu").model
    assert type(model.policy.head).__name__ == head
    assert model.hyperparameters.uses_epsilon == ("exploration_final_eps" in changes)


def test_the_banner_names_the_parts_that_are_off(capsys):
    small = ["--steps", "3k", "--n-envs", "16", "--set", "eval_games=2", "--env", "Snake-6x6-v0"]
    assert main(["train", "--preset", "quick", *small, "--out", "run"]) == 0
    assert "n-step returns. Off: noisy layers, prioritised replay." in capsys.readouterr().out


def test_any_budget_reaches_the_envs_own_board_and_shows_its_score_there(capsys):
    assert main(["train", "--steps", "20k", "--n-envs", "32", "--set", "eval_games=2", "--out", "run"]) == 0
    printed, log = capsys.readouterr().out, RunFolder(Path("run")).read_log()
    assert "on: double Q, dueling, distributional, noisy layers, n-step returns, prioritised replay.\n" in printed
    assert printed.count("on Snake-20x20-v0 with noise off") == sum("eval/mean_noise_off" in row for row in log) == 5
    assert log[-1]["rollout/largest_board_cells"] == 400


def test_the_published_preset_trains_and_is_its_studys_set_up():
    assert main(["train", "--preset", "published", "--steps", "22k", "--set", "eval_games=2", "--out", "run"]) == 0
    model = RainbowDQN.load("run/model.zip")
    assert (model.n_envs, model.observation_space.shape, model.n_updates) == (2048, (5, 20, 20), 4)
    assert all(model.hyperparameters.parts().values())
    assert read_study("published", {}).variants["per"].without(["validations"]) == settings_for("published", {})


@pytest.mark.parametrize("agent", ["lanes", "self-taught"])
def test_a_plain_predict_plays_a_shipped_agents_best_move(agent):
    model, boards = load_pretrained(agent=agent), gym.make_vec("Snake-20x20-v0", 2000).reset(seed=0)[0]
    assert (model.predict(boards)[0] == model.predict(boards, deterministic=True)[0]).all()


def test_a_lane_setting_brings_the_lane_recipe():
    assert settings_for(None, {"lane_penalty": 5}) == settings_for("quick", {"lane_penalty": 5})


def test_the_parser_imports_nothing_slow():
    program = "import sys, sb3_rainbow.experiments.cli as cli; cli._parser(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"torch", "numba", "stable_baselines3", "matplotlib"} & set(modules)
    assert set(SOLVER_NAMES) == set(SOLVERS)


def test_output_survives_a_narrow_encoding(monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr("sys.stdout", pipe)
    assert main(["evaluate", "greedy", "--games", "4"]) == 0 and b"win rate" in pipe.buffer.getvalue()


def test_watch_a_solver_and_the_pretrained_agent(capsys):
    assert main(["watch", "cell_tree", "--env", "Snake-6x6-v0", "--speed", "6000"]) == 0
    assert "Score 33" in capsys.readouterr().out
    assert main(["watch", "pretrained", "--env", "Snake-10x10-v0", "--gif", "game.gif"]) == 0
    assert Image.open("game.gif").n_frames > 100


@pytest.mark.parametrize("agent", ["lanes", "self-taught"])
def test_pretrained_agents_play_well_on_any_board(agent):
    assert evaluate(load_pretrained("Snake-10x10-v0", agent=agent), n_games=32).noise_off.mean > 90
    env = gym.make_vec("Snake-20x20-v0", 16, max_episode_steps=2000)
    assert evaluate(load_pretrained(agent=agent), env, n_games=16).noise_off.mean > 50
    env = gym.make_vec("Snake-20x20-v0", 16, height=8, width=12)
    assert evaluate(load_pretrained("Snake-20x20-v0", env, agent=agent), n_games=16).noise_off.mean > 80


@pytest.mark.parametrize("name", ["pretrained", "self-taught"])
def test_the_command_line_plays_a_shipped_agent_on_another_board(name, capsys):
    assert main(["evaluate", name, "--env-set", "height=6", "--env-set", "width=8", "--games", "8", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["noise_off"]["best"] == 45


def test_the_default_agent_gives_distributions_and_unknown_agents_are_named():
    support, probabilities = load_pretrained().return_distribution(gym.make("Snake-20x20-v0").reset(seed=0)[0])
    assert (support.shape, probabilities.shape) == ((51,), (1, 3, 51))
    with pytest.raises(ValueError, match="lanes, self-taught"):
        load_pretrained(agent="best")
