"""Envs, wrappers, algorithms and networks from a module in the current folder."""

import json
from pathlib import Path

import gymnasium as gym
import pytest
import torch as th
from processes import start

from sb3_rainbow.experiments.cli import main
from sb3_rainbow.experiments.command_line.players import Player
from sb3_rainbow.experiments.runs.folder import STEPS_COLUMN, RunFolder
from sb3_rainbow.experiments.runs.settings import RunSettings
from sb3_rainbow.experiments.runs.training import Run
from sb3_rainbow.experiments.user_code import look_in_current_folder, modules_from_current_folder, with_code

MODULE = """
import gymnasium, torch, sb3_rainbow, sb3_rainbow.heads, sb3_rainbow.targets
gymnasium.register("My-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=5)

class Scaled(gymnasium.RewardWrapper):
    def __init__(self, env, by):
        super().__init__(env)
        self.by = by

    def reward(self, reward):
        return reward * self.by

class Algorithm(sb3_rainbow.RainbowDQN): pass
class Policy(sb3_rainbow.MlpPolicy): pass
class Head(sb3_rainbow.heads.QuantileHead): pass
class Target(sb3_rainbow.targets.MaxQ): pass
class Activation(torch.nn.Tanh): pass
class Optimiser(torch.optim.SGD): pass
class Buffer(sb3_rainbow.PrioritizedReplayBuffer): pass
"""
WRAPPERS = [{"mine:Scaled": {"by": 3}}, "gymnasium.wrappers.TimeAwareObservation"]


@pytest.fixture(autouse=True)
def mine(in_a_scratch_folder):
    Path("mine.py").write_text(MODULE)
    yield
    gym.registry.pop("My-v0", None)


def test_a_run_takes_a_users_classes_and_keeps_them_as_text(capsys):
    classes = {"algorithm": "mine:Algorithm", "policy": "mine:Policy", "replay_buffer_class": "mine:Buffer"}
    classes |= {"policy_kwargs.activation_fn": "mine:Activation", "policy_kwargs.optimizer_class": "mine:Optimiser"}
    classes |= {"head": "mine:Head", "target": "mine:Target"}
    settings = (
        classes
        | {"risk.cvar.share": 0.5}
        | {"wrappers": WRAPPERS, "learning_starts": 50, "eval_games": 2, "validations": 1}
    )
    options = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    assert main(["train", "--env", "mine:My-v0", "--steps", "100", "--out", "run", *options]) == 0
    folder = RunFolder(Path("run"))
    assert all(name in folder.settings_file.read_text() for name in classes.values())
    result = folder.read_evaluation()
    assert folder.read_log()[-1]["rollout/score_mean"] == result["validation"][0]["noise_on"]["mean"] == 15
    model = Player.open("run").model
    parts = model, model.policy, model.policy.optimizer, model.policy.activation_fn()
    assert [type(part).__name__ for part in parts] == ["Algorithm", "Policy", "Optimiser", "Activation"]
    assert (type(model.policy.head).__name__, type(model.target).__name__, model.risk.share) == ("Head", "Target", 0.5)
    assert model.observation_space.shape == (5,) and model.replay_buffer_class.__name__ == "Buffer"

    capsys.readouterr()
    assert main(["watch", "run/best_model.zip", "--gif", "a.gif"]) == 0 and "Score 15" in capsys.readouterr().out
    process = start("evaluate", "run", "--games", "2", "--json")
    assert json.loads(process.communicate()[0])["noise_off"] == result["noise_off"]


def test_a_study_sets_other_algorithms_beside_rainbow():
    Path("study.toml").write_text("""
        seeds = 1
        [settings]
        env = "mine:My-v0"
        wrappers = [{ "mine:Scaled" = { by = 3 } }]
        steps = 200
        eval_games = 2
        validations = 2
        validation_games = 2
        [variants]
        rainbow = { learning_starts = 50 }
        qrdqn = { algorithm = "sb3_contrib:QRDQN", train_freq = [2, "step"] }
        ppo = { algorithm = "stable_baselines3:PPO", n_steps = 64 }
    """)
    assert main(["study", "study.toml", "--workers", "1", "--cpus-per-run", "1"]) == 0
    for name, algorithm in {"rainbow": "RainbowDQN", "qrdqn": "QRDQN", "ppo": "PPO"}.items():
        folder = RunFolder(Path("studies/study", name, "seed-0"))
        assert type(Player.open(str(folder.path)).model).__name__ == algorithm
        assert folder.read_evaluation()["noise_off"]["mean"] == folder.read_log()[-1]["rollout/score_mean"] == 15
        assert (folder.path / "output.txt").read_text() == "Starting from step 0\n"


def test_another_algorithm_resumes_with_its_buffer():
    settings = {"env": "Snake-6x6-v0", "n_envs": 4, "steps": 320, "algorithm": "sb3_contrib:QRDQN", "buffer_size": 400}
    folder = RunFolder.create(Path("run"), RunSettings().updated(settings))
    run = Run(folder, lambda steps, score: steps >= 160 and run.stop(), "cpu")
    with pytest.raises(KeyboardInterrupt):
        run.train()
    resumed = Run(folder, lambda steps, score: None, "cpu")
    assert (resumed.model.num_timesteps, resumed.model.replay_buffer.size()) == (160, 40)
    resumed.train()
    assert folder.read_log()[-1][STEPS_COLUMN] == 320 and not folder.replay_buffer.exists()


@pytest.mark.parametrize(
    "source",
    [
        "int('at import')",
        "class Faulty(Scaled):\n    def __init__(self, env, by): int('when made')",
        "class Faulty(Scaled):\n    def reward(self, reward): return len(reward)",
    ],
)
def test_an_error_in_the_users_code_keeps_its_traceback(source, capsys):
    Path("mine.py").write_text(MODULE + source)
    assert main(["train", "--env", "CartPole-v1", "--set", "wrappers=[{'mine:Faulty': {'by': 2}}]"]) == 2
    assert 'mine.py", line' in capsys.readouterr().err


def test_only_keys_that_take_code_import_anything():
    given = {"name": "os:getcwd", "head": "quantile", "nested": {"activation_fn": "torch.nn:Tanh", "target": "a:b"}}
    assert with_code(given) == given | {"nested": {"activation_fn": th.nn.Tanh, "target": "a:b"}}


def test_imported_modules_can_be_sent_to_a_cluster():
    Path("unused.py").touch()
    look_in_current_folder()
    with_code("mine:Scaled", "func")
    assert modules_from_current_folder() == {"mine.py": MODULE.encode()}
