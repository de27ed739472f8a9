"""Each head against returns whose distribution is known."""

import numpy as np
import pytest
import torch as th
from scipy import stats
from toy_envs import reloaded, snakes, table_envs, tiny_model

from sb3_rainbow import RainbowDQN
from sb3_rainbow.heads import HEADS, CentredHead, HLGaussHead, QuantileHead, Returns, ScalarHead

# One flip worth 0 or 1, and then one that gives 2 a quarter of the time.
FLIPS = [[[(0, 1), (1, 1)]], [[(0, None)] * 3 + [(2, None)]]]


def learned(head, table=FLIPS, **kwargs):
    options = {"policy_kwargs": {"net_arch": [32]}, "learning_rate": None, "n_steps": 1, "prioritized": False} | kwargs
    return RainbowDQN("MlpPolicy", table_envs(table, 16), gamma=1, head=head, seed=0, **options).learn(10_000)


def test_quantiles_of_two_flips():
    model = learned(QuantileHead(4, kappa=0), [FLIPS[0], [[(0, None), (2, None)]]])
    quantiles, probabilities = model.return_distribution(0)
    np.testing.assert_allclose(quantiles[0, 0], [0, 1, 2, 3], atol=0.1)
    assert (probabilities == 1 / 4).all()


def test_a_centred_head_learns_the_quantiles_of_two_flips():
    model = learned(CentredHead(4), [FLIPS[0], [[(0, None), (2, None)]]])
    quantiles, probabilities = model.return_distribution(0)
    np.testing.assert_allclose(quantiles[0, 0], [0, 1, 2, 3], atol=0.15)
    assert (probabilities == 1 / 4).all()


def test_a_centred_head_keeps_the_mean_of_a_loss_too_rare_for_its_quantiles():
    rare_loss = [[[(0, 1)]], [[(0, None)] * 9 + [(-5, None)]]]
    assert learned(CentredHead(2), rare_loss).q_values(0).item() == pytest.approx(-0.5, abs=0.1)
    assert learned(QuantileHead(2, kappa=0), rare_loss).q_values(0).item() == pytest.approx(0, abs=0.1)


def test_hl_gauss_learns_the_smoothed_histogram_of_a_last_flip_and_the_mean_before_it():
    model = learned("hl_gauss", v_min=-2, v_max=4, n_atoms=25)
    support, probabilities = model.return_distribution(1)
    edges, sigma = np.append(support - 0.125, 4.125), 0.75 * 0.25
    expected = np.diff(0.75 * stats.norm.cdf(edges, 0, sigma) + 0.25 * stats.norm.cdf(edges, 2, sigma))
    np.testing.assert_allclose(probabilities[0, 0], expected, atol=0.02)
    assert model.q_values(0).item() == pytest.approx(1, abs=0.06)


def test_hl_gauss_keeps_the_mean_up_to_the_supports_ends():
    head, means = HLGaussHead(21, -1, 1), th.linspace(-1, 1, 201)
    histograms = head.histogram(Returns(means[:, None], th.ones(201, 1)))
    th.testing.assert_close(histograms.sum(dim=1), th.ones(201))
    assert histograms.min() >= 0 and (histograms @ head.support - means).abs().max() < 0.02


def test_squared_error_finds_the_mean_where_huber_does_not():
    assert learned(ScalarHead(huber_delta=None)).q_values(1).item() == pytest.approx(0.5, abs=0.05)
    assert learned("scalar").q_values(1).item() == pytest.approx(1 / 3, abs=0.05)


def test_the_quantile_loss_is_equation_10_of_the_paper():
    outputs, targets = 3 * th.randn(4, 5), 3 * th.randn(4, 7)
    errors, levels = targets[:, None, :] - outputs[:, :, None], (th.arange(5)[:, None] + 0.5) / 5
    huber = th.where(errors.abs() <= 1, errors**2 / 2, errors.abs() - 0.5)
    expected = ((levels - (errors < 0).float()).abs() * huber).mean(dim=2).sum(dim=1)
    th.testing.assert_close(QuantileHead(5).loss(outputs, Returns(targets, th.full((4, 7), 1 / 7))), expected)


@pytest.mark.parametrize("name", HEADS)
def test_each_head_trains_saves_and_loads_by_name(name):
    model, observations = tiny_model(head=name).learn(80), np.ones((2, 4), np.float32)
    assert type(reloaded(model).policy.head) is HEADS[name]
    np.testing.assert_array_equal(reloaded(model).q_values(observations), model.q_values(observations))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"head": "quantiles"}, "categorical, scalar, quantile"),
        ({"head": "quantile", "distributional": False}, "give only one"),
        ({"head": QuantileHead(4), "n_atoms": 9}, "already built"),
    ],
)
def test_bad_heads(arguments, message):
    with pytest.raises(ValueError, match=message):
        tiny_model(**arguments)


@pytest.mark.parametrize(
    ("stated", "head"),
    [
        ({}, "centred"),
        ({"v_max": 9}, "categorical"),
        ({"n_atoms": 5}, "categorical"),
        ({"n_atoms": 51}, "categorical"),
        ({"n_atoms": 51, "head": "centred"}, "centred"),
        ({"n_atoms": 51, "distributional": False}, "scalar"),
    ],
)
def test_snake_policy_has_the_centred_head_unless_a_support_is_stated(stated, head):
    assert type(reloaded(tiny_model(snakes(), "SnakePolicy", **stated)).policy.head) is HEADS[head]
