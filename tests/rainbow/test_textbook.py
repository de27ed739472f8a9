"""Our updates are those of a plain Rainbow, given the same batches and noise."""

import shutil

import numpy as np
import pytest
import torch as th
from textbook import TextbookRainbow
from toy_envs import tiny_model

from sb3_rainbow.policies import base

UPDATES, BATCH = 36, 8
needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")


def noting(results, function):
    def call(*arguments):
        results.append(function(*arguments))
        return results[-1]

    return call


@pytest.mark.parametrize(
    ("period", "together", "compile"), [(6, 1, False), (12, 3, False), pytest.param(12, 3, True, marks=needs_compiler)]
)
def test_updates_are_the_textbooks(period, together, compile, monkeypatch):
    """``together`` updates get their targets at once, from the weights before the first of them."""
    settings = {"v_min": -1, "v_max": 4, "n_atoms": 11, "gamma": 0.9, "learning_rate": 0.003, "max_grad_norm": 1.0}
    model = tiny_model(gradient_steps=0, target_update_gradient_steps=period, compile=compile, **settings)
    model.exploration = "greedy"
    model.learning_starts = 1000
    buffer, policy = model.learn(200).replay_buffer, model.policy
    textbook = TextbookRainbow(policy.q_net.state_dict(), 2, policy.head.support, 0.003, 1.0)
    start = policy.q_net.output_layer.weight.clone()
    samples, draws = [], []
    monkeypatch.setattr(buffer, "sample_batches", noting(samples, buffer.sample_batches))
    monkeypatch.setattr(base, "factorised_noise", noting(draws, base.factorised_noise))

    for done in range(together, UPDATES + 1, together):
        masses = buffer.tree.leaves.copy()
        model.train(together, BATCH)
        (transitions, indices), (noise, online_noise, target_noise) = samples.pop(), th.stack(draws[-3:]).double()
        states, next_states = th.tensor(transitions.observations).chunk(2)
        rewards, discounts = transitions.rewards.ravel().tolist(), transitions.discounts.ravel().tolist()
        targets = [
            textbook.target_distribution(*row, online_noise[place // BATCH], target_noise[place // BATCH])
            for place, row in enumerate(zip(rewards, discounts, next_states, strict=True))
        ]
        priorities = {}
        for update in range(together):
            rows = slice(update * BATCH, (update + 1) * BATCH)
            weights = (buffer.stored * masses[indices[rows]] / masses.sum()) ** -buffer.beta
            batch = states[rows], transitions.actions[rows], targets[rows], th.tensor(weights / weights.max())
            priorities.update(zip(indices[rows], textbook.update(*batch, noise[update]).tolist(), strict=True))
        if done % period == 0:
            textbook.copy_to_target()
        stored = buffer.tree.leaves[list(priorities)] ** (1 / buffer.alpha)
        np.testing.assert_allclose(stored, np.array(list(priorities.values())) + 1e-5, atol=1e-4)

    assert (policy.q_net.output_layer.weight - start).abs().max() > 0.03
    for network, wanted in ((policy.q_net, textbook.online), (policy.q_net_target, textbook.target)):
        th.testing.assert_close(dict(network.state_dict()), wanted, atol=2e-5, rtol=0, check_dtype=False)
