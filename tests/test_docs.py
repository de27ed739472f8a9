"""Every Python sample in the manual runs, at a cut budget. A page's samples run in order, as one program."""

import functools
import re
from pathlib import Path

import pytest

import sb3_rainbow
from sb3_rainbow import RainbowDQN
from sb3_rainbow.envs.layers import vector_layers
from sb3_rainbow.experiments.runs.building import build_model
from sb3_rainbow.experiments.runs.settings import settings_for
from sb3_rainbow.experiments.snake import PRESETS

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
LINKING = [*PAGES.values(), ROOT / "CHANGELOG.md", *ROOT.glob("docs/findings/*/report.md")]
SAMPLES = {name: re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL) for name, page in PAGES.items()}


@pytest.mark.filterwarnings("ignore:This learn")
@pytest.mark.parametrize("name", sorted(name for name in PAGES if SAMPLES[name]))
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
