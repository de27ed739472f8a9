"""Writes tests/data/format-N/more, the files of other policies and envs: python tests/make_policy_fixtures.py"""

import json
import pickle
import shutil
import types
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import torch as th
from format_cases import CASES, observations_for
from toy_envs import snakes, tiny_model

from sb3_rainbow import PeriodicResetCallback, envs
from sb3_rainbow.experiments.run_folder import RunFolder
from sb3_rainbow.experiments.settings import RunSettings
from sb3_rainbow.experiments.training import Run
from sb3_rainbow.files import FORMAT_VERSION
from snake_gym.lanes import LaneShaping

# Pickled functions would otherwise name the folder that this ran in.
reducers = cloudpickle.Pickler._dispatch_table
reduce_code = reducers[types.CodeType]
reducers[types.CodeType] = lambda code: reduce_code(code.replace(co_filename=Path(code.co_filename).name))

envs.__file__ = gym.wrappers.transform_observation.__file__ = "wrappers.py"

th.set_num_threads(1)
out = Path(__file__).parent / "data" / f"format-{FORMAT_VERSION}" / "more"
out.mkdir()
expected = {}


def note(name, model):
    batch = model.replay_buffer.sample(8)
    expected[name] = {
        "q_values": model.q_values(observations_for(model.observation_space)).tolist(),
        "indices": batch.indices.tolist(),
        "rewards": batch.rewards.flatten().tolist(),
        "beta": model.beta,
        "exploration_rate": model.exploration_rate,
        "updates": model._n_updates,
        "steps": model.num_timesteps,
    }


for name, (make_env, policy, options) in CASES.items():
    model = tiny_model(make_env(), policy, buffer_size=120, n_atoms=5, planned_timesteps=160, **options)
    model.learn(80, PeriodicResetCallback(30, last_layers=1))
    model.save(out / f"{name}.zip")
    model.policy.save(out / f"{name}.pth")
    model.save_replay_buffer(out / f"{name}.pkl")
    if name in ("normalised", "mlp"):
        model.save_checkpoint(out / f"{name}-checkpoint.zip")
    note(name, model)

for env_id in ("CartPole-v1", "Blackjack-v1"):
    settings = {"env": env_id, "n_envs": 2, "steps": 200, "eval_games": 2, "learning_starts": 32, "batch_size": 16}
    settings |= {"buffer_size": 400, "n_atoms": 5, "policy_kwargs.net_arch": [4, 4]}

    def stop_halfway(steps, score):
        if steps >= 100:
            run.stop()

    run = Run(RunFolder.create(out / env_id, RunSettings().updated(settings)), stop_halfway, "cpu")
    try:
        run.train()
    except KeyboardInterrupt:
        note(env_id, run.model)
    shutil.rmtree(out / env_id / "tensorboard")

for name, env, action in (
    ("single-env", gym.make("Snake-10x10-v0"), 0),
    ("lane-shaping", LaneShaping(snakes(4), 1.0, 2.0, phase_in_steps=40), np.zeros(4, int)),
):
    env.reset(seed=1)
    env.step(action)
    (out / f"{name}.pickle").write_bytes(pickle.dumps(env))
    observation, reward, *_ = env.step(action)
    expected[name] = {"lit": np.flatnonzero(observation).tolist(), "reward": np.asarray(reward).tolist()}
(out / "expected.json").write_text(json.dumps(expected) + "\n")
