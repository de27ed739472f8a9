"""A user's own target, exploration and buffer, and the layout that keeps them apart."""

import ast
import graphlib
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from toy_envs import reloaded, snakes, table_envs, tiny_model, weights

import sb3_rainbow
from sb3_rainbow.common.trees import join_rows, split_rows
from sb3_rainbow.heads import Returns
from sb3_rainbow.policies.exploration import Exploration
from sb3_rainbow.targets import Target

PACKAGE = Path(sb3_rainbow.__file__).parent


@pytest.mark.parametrize("head", ["categorical", "scalar", "quantile", "hl_gauss", "centred", "iqn"])
def test_any_head_learns_a_target_of_ones_own(head):
    class Either(Target):
        def __call__(self, batch, networks):
            return Returns(batch.rewards * th.tensor([0.25, 0.75]), th.full((len(batch.rewards), 2), 0.5))

    model = tiny_model(table_envs([[[(1, 0)]]]), head=head, target=Either, n_steps=1, learning_rate=0.01, noisy=False)
    assert reloaded(model.learn(1600)).q_values(0).item() == pytest.approx(0.5, abs=0.05)


def test_an_exploration_of_ones_own_picks_the_training_actions_alone():
    class Worst(Exploration):
        def __call__(self, values, epsilon):
            return values.argmin(axis=1)

    model = tiny_model(table_envs([[[(0, None)], [(1, None)]]]), exploration=Worst(), learning_rate=0.01).learn(800)
    assert not model.replay_buffer.actions[90:100].any() and model.predict(0, deterministic=True)[0] == 1


def test_any_buffer_with_update_priorities_gets_them():
    Samples = namedtuple("Samples", "observations actions next_observations dones rewards indices")

    class Mine(ReplayBuffer):
        def sample(self, batch_size, env=None):
            indices = np.random.randint(self.size(), size=batch_size)
            return Samples(*self._get_samples(indices, env)[:5], indices)

        def update_priorities(self, indices, priorities):
            received.update(zip(indices.tolist(), priorities.tolist(), strict=True))

    received, plain = {}, {"distributional": False, "noisy": False, "learning_rate": 0, "gamma": 0, "n_steps": 1}
    model = tiny_model(replay_buffer_class=Mine, **plain).learn(60)
    buffer, rows = model.replay_buffer, list(received)
    values = np.take_along_axis(model.q_values(buffer.observations[rows, 0]), buffer.actions[rows, 0], axis=1)
    assert len(rows) > 20 and list(received.values()) == pytest.approx(abs(values[:, 0] - 1), abs=1e-4)
    with pytest.raises(ValueError, match="set n_steps=1"):
        tiny_model(replay_buffer_class=Mine)


def test_a_buffers_own_add_and_sample_are_never_passed_over():
    class Mine(sb3_rainbow.PrioritizedReplayBuffer):
        def add(self, obs, next_obs, action, reward, done, infos):
            super().add(obs, next_obs, action, np.ones_like(reward), done, infos)

        def sample(self, batch_size, env=None):
            samples = super().sample(batch_size, env)
            return samples._replace(rewards=0.5 * samples.rewards)

    model = tiny_model(snakes(), "SnakePolicy", replay_buffer_class=Mine, gamma=0, learning_rate=0.01, noisy=False)
    np.testing.assert_allclose(model.learn(4000).q_values(snakes().reset(seed=0)[0]), 0.5, atol=0.03)


def test_rows_are_split_and_joined_together():
    first, second = split_rows(Returns({"x": th.arange(4)}, (th.arange(4), None)), 2)
    assert first.values["x"].tolist() == first.probabilities[0].tolist() == [0, 1]
    assert second.values["x"].tolist() == [2, 3] and second.probabilities[1] is None
    assert join_rows([second, first]).values["x"].tolist() == [2, 3, 0, 1]


def test_a_second_core_changes_no_weight_and_is_given_back():
    def trained(threads):
        th.set_num_threads(threads)
        model = tiny_model(snakes(512), "SnakePolicy", policy_kwargs={}, batch_size=256, gradient_steps=3).learn(8000)
        assert model.policy.is_worth_a_thread(256) and th.get_num_threads() == threads
        return weights(model)

    np.testing.assert_array_equal(trained(2), trained(1))


def test_an_error_on_the_second_core_reaches_the_caller():
    class Broken(Target):
        def __call__(self, batch, networks):
            raise KeyError("mine")

    th.set_num_threads(2)
    model = tiny_model(snakes(), "SnakePolicy", policy_kwargs={}, batch_size=256, planned_timesteps=999).learn(64)
    model.target = Broken
    with pytest.raises(KeyError, match="mine"):
        model.learn(64, reset_num_timesteps=False)
    assert th.get_num_threads() == 2


def part_of(module):
    """Its subpackage. Each module of saving counts by itself, since policies save themselves too."""
    names = module.split(".")
    return ".".join(names[1:3] if names[1] == "saving" else names[1:2])


def test_imports_run_one_way_and_only_modules_named_for_snake_know_it():
    uses = {}
    for path in PACKAGE.rglob("*.py"):
        part = part_of(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
        imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        modules = {node.module for node in imports}
        imported = {f"{node.module}.{each.name}" for node in imports for each in node.names}
        ours = {name for name in imported if name.startswith("sb3_rainbow.") and name.count(".") > 1}
        uses.setdefault(part, set()).update(set(map(part_of, ours)) - {part})
        of_snake = {name for name in modules if name.startswith(("snake_gym", "sb3_rainbow.snake"))}
        if part not in ("snake", "experiments", "__init__") and not path.name.startswith("snake"):
            assert of_snake <= {"snake_gym", "snake_gym.checks", "snake_gym.compiling", "snake_gym.threads"}, path
    graphlib.TopologicalSorter(uses).prepare()
    assert not any("experiments" in used for used in uses.values())
    assert len(list(PACKAGE.glob("*.py"))) <= 10
