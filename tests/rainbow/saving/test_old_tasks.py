"""Tasks that formats 1 to 3 saved play as they did."""

import pickle
from pathlib import Path

import pytest
from format_cases import CASES
from toy_envs import reloaded

from sb3_rainbow import RainbowDQN, Task, evaluate
from sb3_rainbow.saving.old_tasks import task_from_saved

DATA = Path(__file__).parents[2] / "data"


@pytest.mark.parametrize(("version", "name"), [(1, "mlp"), (2, "mlp"), (3, "mlp"), (3, "normalised"), (3, "stacked")])
def test_an_old_model_plays_its_env_also_once_saved_again(version, name):
    model = RainbowDQN.load(DATA / f"format-{version}" / "more" / f"{name}.zip", device="cpu")
    expected = evaluate(model, CASES[name][0](), 4).noise_off.lengths.tolist()
    for each in (model, reloaded(model)):
        assert evaluate(each, n_games=4).noise_off.lengths.tolist() == expected


def test_attributes_and_copied_wrappers():
    """The file holds format 3's tasks for a heavy CartPole, one under two wrappers, and a normalised vector env."""
    saved = pickle.loads((DATA / "format-3" / "tasks.pickle").read_bytes())
    tasks = {name: Task.from_saved(task_from_saved(each).saved()) for name, each in saved.items()}
    assert tasks["attribute"].make_single().unwrapped.gravity == 200
    wrapped = tasks["wrappers"].make_single()
    assert (wrapped.observation_space.shape, wrapped.spec.max_episode_steps) == ((2, 4), 4)
    normalised = tasks["vector wrappers"].make_vector(8)
    assert normalised.num_envs == 3 and normalised.obs_rms.count > 12
