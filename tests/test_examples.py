import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


# Random play scores about 0.2 on this board, and 22 on CartPole. Pendulum's worst return is about -3300.
@pytest.mark.parametrize(
    ("name", "arguments", "least"),
    [
        ("plain_gymnasium", "--steps 500000", 8),
        ("sb3_ppo", "--steps 80000", 1),
        ("sb3_maskable_ppo", "--steps 60000", 1),
        ("sb3_qrdqn", "--steps 150000", 1),
        ("own_algorithm", "--steps 5000", 60),
        ("sac_resets", "--steps 40 --priming 40", -2000),
    ],
)
def test_example_runs(name, arguments, least, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert float(re.findall(r"mean score (\S+)", capsys.readouterr().out)[-1]) > least
