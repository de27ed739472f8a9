import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import tiny_model

from sb3_rainbow.heads import CategoricalHead, Returns, categorical
from sb3_rainbow.heads.support import obeying


def project(returns, probabilities, support):
    return categorical.project(Returns(returns, probabilities), support)


def dense_projection(returns, probabilities, support):
    """Equation 7 of Bellemare et al. 2017, in float64."""
    returns, probabilities, support = (each.double().numpy() for each in (returns, probabilities, support))
    clamped = returns.clip(support[0], support[-1])
    spacing = (support[-1] - support[0]) / (len(support) - 1)
    closeness = (1 - abs(clamped[:, None, :] - support[None, :, None]) / spacing).clip(0, 1)
    return (closeness * probabilities[:, None, :]).sum(axis=2)


@given(st.integers(2, 101), st.floats(-20, 20), st.floats(1, 50), st.floats(0, 1), st.integers(0, 999))
def test_projection_matches_the_dense_formula(atoms, low, width, gamma, seed):
    th.manual_seed(seed)
    support, probabilities = th.linspace(low, low + width, atoms), th.randn(8, atoms).softmax(1)
    returns = th.randn(8, 1) * width / 2 + gamma * support
    expected = dense_projection(returns, probabilities, support)
    np.testing.assert_allclose(project(returns, probabilities, support), expected, atol=2e-4)


@pytest.mark.parametrize("reward", [0.0, 100.0, -100.0])
def test_atoms_that_land_on_the_support_keep_their_mass(reward):
    support = th.linspace(-5, 5, 11)
    projected = project((reward + 0.5 * support)[None], th.full((1, 11), 1 / 11), support)
    assert projected.sum().item() == pytest.approx(1)
    assert (projected @ support).item() == pytest.approx(np.clip(reward, -5, 5), abs=1e-5)


def test_top_atom_does_not_overflow_in_float32():
    projected = project(th.ones(1, 62), th.full((1, 62), 1 / 62), th.linspace(-1, 1, 62))
    assert projected[0, -1].item() == pytest.approx(1)
    assert projected.min() >= 0


@pytest.mark.parametrize("ends", [(1, 1), (2, -2)])
def test_empty_support_is_refused(ends):
    with pytest.raises(ValueError, match="must be below"):
        tiny_model(v_min=ends[0], v_max=ends[1])


def test_loss_is_finite_on_extreme_logits():
    head = CategoricalHead(2)
    losses = head.loss(th.tensor([[0.0, -200.0]] * 2), head.encode(Returns(th.tensor([[1.0], [-1.0]]), th.ones(2, 1))))
    assert losses.tolist() == pytest.approx([200, 0])


@pytest.mark.parametrize(
    ("stated", "expected"),
    [((None, None), (0, 3)), ((-9, None), (-9, 3)), ((None, 7), (0, 7)), ((5, None), (5, 8)), ((None, -2), (-5, -2))],
)
def test_first_support_spans_the_rewards_and_obeys_stated_ends(stated, expected):
    assert obeying(0, 3, *stated) == expected


def test_widening_the_support_keeps_the_learned_values():
    model = tiny_model(v_min=-10, v_max=10)
    with th.no_grad():
        bumps = -((model.policy.head.support - th.tensor([[0.0], [3.0], [-3.0]])) ** 2) / 8
        model.policy.q_net.output_layer.bias.copy_(bumps.flatten())
    observations = np.random.default_rng(0).normal(size=(16, 4)).astype(np.float32)
    before = model.q_values(observations)
    model.policy.set_range(-12, 25)
    assert np.ptp(before) > 3
    np.testing.assert_allclose(model.q_values(observations), before, atol=0.15)
