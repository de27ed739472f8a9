import re
import runpy
import sys
from pathlib import Path

import optuna
import pytest

from sb3_rainbow import RainbowDQN

EXAMPLES = Path(__file__).parents[1] / "examples"


# Random play scores about 0.2 on this board, and 22 on CartPole.
@pytest.mark.parametrize(
    ("name", "arguments", "least"),
    [
        ("plain_gymnasium", "--steps 500000", 8),
        ("sb3_ppo", "--steps 80000", 1),
        ("sb3_maskable_ppo", "--steps 60000", 1),
        ("sb3_qrdqn", "--steps 150000", 1),
        ("own_algorithm", "--steps 5000", 60),
        ("own_head", "--steps 4000", 60),
        ("sac_resets", "--steps 4000 --priming 100 --only reset", -800),  # Random play scores about -1200.
    ],
)
def test_example_learns(name, arguments, least, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert float(re.findall(r"mean score (\S+)", capsys.readouterr().out)[-1]) > least


def test_beyond_the_rainbow_runs_on_atari(monkeypatch):
    pytest.importorskip("ale_py")
    name, arguments = "beyond_the_rainbow", "--steps 20 --n-envs 1 --games 1 --max-steps 3"
    monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
    model = runpy.run_path(str(EXAMPLES / f"{name}.py"))["model"]
    assert model.n_updates == 2 and model.exploration_rate == 0.01 and model.replay_buffer.stacking.depth == 4


def test_the_optuna_samplers_settings_train_and_come_back_from_a_stored_trial():
    sampler = runpy.run_path(str(EXAMPLES / "rl_zoo" / "sampler.py"))
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for _ in range(3):
        settings = sampler["sample_rainbow_params"](trial := study.ask(), 2, 1, {})
        assert settings == sampler["convert_rainbow_params"](trial.params)
        assert isinstance(settings["learning_rate"], float) and "policy_kwargs" not in settings
        assert RainbowDQN("MlpPolicy", "CartPole-v1", learning_starts=20, **settings).learn(60).n_updates > 0


def test_a_trial_that_diverges_raises_what_rl_zoo_prunes_on():
    algorithm = runpy.run_path(str(EXAMPLES / "rl_zoo" / "algorithm.py"))["ZooRainbowDQN"]
    with pytest.raises(ValueError) as caught:
        algorithm("MlpPolicy", "CartPole-v1", learning_starts=20, learning_rate=1e38, seed=0).learn(200)
    assert isinstance(caught.value.__cause__, FloatingPointError)
