"""Writes tests/data/format-N for the current format version: python tests/make_format_fixture.py [FOLDER]

Run it once, when the version is raised. The folders of earlier versions never change.
"""

import json
import pickle
import shutil
import sys
import types
from contextlib import suppress
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import torch as th
from format_cases import CASES, WITH_CHECKPOINTS, observations_for
from toy_envs import snakes, tiny_model

from sb3_rainbow import PeriodicResetCallback
from sb3_rainbow.common.files import FORMAT_VERSION
from sb3_rainbow.envs import making
from sb3_rainbow.experiments.cli import main
from sb3_rainbow.experiments.runs.folder import RunFolder, write_json
from sb3_rainbow.experiments.runs.settings import RunSettings
from sb3_rainbow.experiments.runs.training import Run
from sb3_rainbow.pretrained import export_agent
from snake_gym.lanes import LaneShaping

SMALL = {"learning_starts": 32, "batch_size": 16, "n_atoms": 5, "policy_kwargs.net_arch": [4, 4]}
SNAKE = SMALL | {"env": "Snake-6x6-v0", "n_envs": 8, "steps": 640, "eval_games": 4, "validations": 0}
SNAKE |= {"train_freq": 1, "buffer_size": 2000}
OTHERS = SMALL | {"n_envs": 2, "steps": 200, "eval_games": 2, "buffer_size": 400, "train_freq": 1, "gradient_steps": 1}


def hide_this_machines_folders():
    """Pickled functions name the file that they came from."""
    reducers = cloudpickle.Pickler._dispatch_table
    reduce_code = reducers[types.CodeType]
    reducers[types.CodeType] = lambda code: reduce_code(code.replace(co_filename=Path(code.co_filename).name))
    for module in (making, gym.wrappers.transform_observation):
        module.__file__ = Path(module.__file__).name


def stopped_halfway(path, settings):
    folder = RunFolder.create(path, RunSettings().updated(settings))
    run = Run(folder, lambda steps, score: steps >= settings["steps"] / 2 and run.stop(), "cpu")
    with suppress(KeyboardInterrupt):
        run.train()
    return run.model


def write_snake_run(out):
    model = stopped_halfway(out / "run", SNAKE)
    model.save_replay_buffer(out / "buffer.pkl")
    export_agent(model, out / "agent")
    batch = model.replay_buffer.sample(16)
    expected = {
        "q_values": model.q_values(snakes().reset(seed=0)[0]).tolist(),
        "indices": batch.indices.tolist(),
        "next_heads": batch.next_observations.flatten(1).argmax(1).tolist(),
        "beta": model.beta,
    }
    write_json(out / "expected.json", expected, indent=None)


def write_study(out):
    lines = [f"{key} = {json.dumps(value)}" for key, value in SNAKE.items()]
    (out / "study.toml").write_text("\n".join(["seeds = 1", "[settings]", *lines, "[variants.rainbow]", ""]))
    main(["study", str(out / "study.toml"), "--out", str(out / "study"), "--device", "cpu", "--cpus-per-run", "1"])


def figures_of(model):
    batch = model.replay_buffer.sample(8)
    return {
        "q_values": model.q_values(observations_for(model.observation_space)).tolist(),
        "indices": batch.indices.tolist(),
        "rewards": batch.rewards.flatten().tolist(),
        "beta": model.beta,
        "exploration_rate": model.exploration_rate,
        "search_is_over": model.search.is_over,
        "cut_n_steps": model.cut_n_steps,
        "updates": model.n_updates,
        "steps": model.num_timesteps,
    }


def write_other_policies_and_envs(out):
    expected = {}
    for name, (make_env, policy, options) in CASES.items():
        atoms = {} if name in ("curriculum", "mlp", "beyond") else {"n_atoms": 5}
        model = tiny_model(make_env(), policy, buffer_size=120, planned_timesteps=160, **atoms, **options)
        model.learn(80, PeriodicResetCallback(30, last_layers=1))
        model.save(out / f"{name}.zip")
        model.policy.save(out / f"{name}.pth")
        model.save_replay_buffer(out / f"{name}.pkl")
        if name in WITH_CHECKPOINTS:
            model.save_checkpoint(out / f"{name}-checkpoint.zip")
        expected[name] = figures_of(model)
    for env_id in ("CartPole-v1", "Blackjack-v1"):
        expected[env_id] = figures_of(stopped_halfway(out / env_id, OTHERS | {"env": env_id}))
    for name, env, action in (
        ("single-env", gym.make("Snake-10x10-v0"), 0),
        ("lane-shaping", LaneShaping(snakes(4), 1.0, 2.0, phase_in_steps=40), np.zeros(4, int)),
    ):
        env.reset(seed=1)
        env.step(action)
        (out / f"{name}.pickle").write_bytes(pickle.dumps(env))
        observation, reward, *_ = env.step(action)
        expected[name] = {"lit": np.flatnonzero(observation).tolist(), "reward": np.asarray(reward).tolist()}
    write_json(out / "expected.json", expected, indent=None)


if __name__ == "__main__":
    out = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "data" / f"format-{FORMAT_VERSION}"
    out.mkdir()
    th.set_num_threads(1)
    hide_this_machines_folders()
    write_snake_run(out)
    write_study(out)
    write_other_policies_and_envs(out / "more")
    for path in [*out.rglob("*.png"), *out.rglob(".lock"), *out.rglob("report.md")]:
        path.unlink()
    for path in list(out.rglob("tensorboard")):
        shutil.rmtree(path)
