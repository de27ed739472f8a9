"""Writes tests/data/format-N for the current format version: python tests/make_format_fixture.py

Run it once, when the version is raised. The folders of earlier versions never change.
"""

import json
import shutil
from pathlib import Path

import torch as th
from toy_envs import snakes

from sb3_rainbow.experiments.cli import main
from sb3_rainbow.experiments.run_folder import RunFolder
from sb3_rainbow.experiments.settings import RunSettings
from sb3_rainbow.experiments.training import Run
from sb3_rainbow.files import FORMAT_VERSION
from sb3_rainbow.pretrained import export_agent

SETTINGS = {"env": "Snake-6x6-v0", "n_envs": 8, "steps": 640, "eval_games": 4, "validations": 0}
SETTINGS |= {"learning_starts": 32, "train_freq": 1, "batch_size": 16, "buffer_size": 2000, "n_atoms": 5}
SETTINGS |= {"policy_kwargs.net_arch": [4, 4]}

th.set_num_threads(1)
out = Path(__file__).parent / "data" / f"format-{FORMAT_VERSION}"
out.mkdir()


def stop_halfway(steps, score):
    if steps >= 320:
        run.stop()


run = Run(RunFolder.create(out / "run", RunSettings().updated(SETTINGS)), stop_halfway, "cpu")
try:
    run.train()
except KeyboardInterrupt:
    model = run.model
model.save_replay_buffer(out / "buffer.pkl")
export_agent(model, out / "agent")
batch = model.replay_buffer.sample(16)
expected = {
    "q_values": model.q_values(snakes().reset(seed=0)[0]).tolist(),
    "indices": batch.indices.tolist(),
    "next_heads": batch.next_observations.flatten(1).argmax(1).tolist(),
    "beta": model.beta,
}
(out / "expected.json").write_text(json.dumps(expected) + "\n")

lines = [f"{key} = {json.dumps(value)}" for key, value in SETTINGS.items()]
(out / "study.toml").write_text("\n".join(["seeds = 1", "[settings]", *lines, "[variants.rainbow]", ""]))
main(["study", str(out / "study.toml"), "--out", str(out / "study"), "--device", "cpu", "--cpus-per-run", "1"])
for path in [*out.rglob("*.png"), *out.rglob(".lock"), *out.rglob("report.md")]:
    path.unlink()
for path in list(out.rglob("tensorboard")):
    shutil.rmtree(path)
