"""Every Python sample in the manual runs, at a cut budget. A page's samples run in order, as one program."""

import functools
import re
import runpy
from pathlib import Path

import nbformat
import pytest

import sb3_rainbow
from sb3_rainbow import RainbowDQN
from sb3_rainbow.envs.layers import vector_layers
from sb3_rainbow.experiments.cli import main
from sb3_rainbow.experiments.runs.building import build_model
from sb3_rainbow.experiments.runs.folder import RunFolder
from sb3_rainbow.experiments.runs.settings import settings_for
from sb3_rainbow.experiments.snake import PRESETS

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
LINKING = [*PAGES.values(), ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/findings/*/report.md")]
SAMPLES = {name: re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL) for name, page in PAGES.items()}
NOTEBOOK = nbformat.read(ROOT / "docs" / "tutorial.ipynb", as_version=4)
SAMPLES["tutorial.ipynb"] = [cell.source for cell in NOTEBOOK.cells if cell.cell_type == "code"]


@pytest.mark.filterwarnings("ignore:This learn")
@pytest.mark.parametrize("name", sorted(name for name in SAMPLES if SAMPLES[name]))
def test_samples_run(name, monkeypatch, tmp_path):
    learn = RainbowDQN.learn

    def learn_briefly(model, total_timesteps, *arguments, **options):
        before, rollout = model.n_updates, model.n_envs * model.train_freq.frequency
        learn(model, model.learning_starts + 3 * rollout, *arguments, **options)
        assert model.n_updates > before
        return model

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(RainbowDQN, "learn", learn_briefly)
    monkeypatch.setattr(sb3_rainbow, "evaluate", functools.partial(sb3_rainbow.evaluate, n_games=2, max_steps=5))
    names = {"__name__": "sample"}
    for sample in SAMPLES[name]:
        exec(sample, names)


def test_the_notebook_is_the_tutorial():
    assert runpy.run_path(str(ROOT / "docs" / "make_notebook.py"))["notebook"]() == NOTEBOOK


def test_every_logged_key_is_explained(tmp_path):
    settings = ["--set", "noisy=true", "--set", "prioritized=true", "--set", "n_atoms=5", "--set", "resets.times=1"]
    small = ["--steps", "3k", "--n-envs", "16", "--set", "eval_games=2", "--set", "batch_size=16"]
    keys = set()
    for name, options in {"Snake-6x6-v0": settings, "CartPole-v1": ["--set", "replay_ratio=1"]}.items():
        assert main(["train", "--env", name, *small, *options, "--out", str(tmp_path / name)]) == 0
        keys.update(*RunFolder(tmp_path / name).read_log())
    page = PAGES["troubleshooting.md"].read_text()
    assert len(keys) > 30 and [key for key in keys if f"`{key}`" not in page] == []


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("name", sorted(path.relative_to(ROOT).as_posix() for path in LINKING))
def test_links_lead_somewhere(name):
    page = ROOT / name
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", page.read_text())):
        target = page.parent / (path or page.name)
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_the_findings_page_uses_every_file_beside_it():
    page, folder = PAGES["findings.md"].read_text(), ROOT / "docs"
    files = [path.relative_to(folder).as_posix() for path in folder.glob("findings/*/*.*")]
    assert files and [name for name in files if name not in page] == []


def recipe(model):
    layers = vector_layers(model.env.env)
    plain = [
        {name: each for name, each in vars(layer).items() if isinstance(each, int | float | list)} for layer in layers
    ]
    settings = vars(model.hyperparameters) | {
        "seed": None,
        "head": repr(model.policy.head),
        "policy_kwargs": model.architecture,
    }
    return (
        settings,
        getattr(model.policy.head, "huber_delta", None),
        list(map(type, layers)),
        plain,
        layers[-1].batch.config,
    )


def test_the_manuals_lines_are_the_presets(monkeypatch):
    written, names = [], re.findall(r"\.learn\(.*# (\S+)", PAGES["presets.md"].read_text())
    monkeypatch.setattr(RainbowDQN, "learn", lambda model, steps: written.append((steps, recipe(model))))
    exec("\n".join(SAMPLES["presets.md"]), {})
    assert sorted(names) == sorted(PRESETS)
    for name, each in zip(names, written, strict=True):
        settings = settings_for(name, {})
        assert each == (settings.steps, recipe(build_model(settings))), name
