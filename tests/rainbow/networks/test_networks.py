import pytest
import torch as th
from scipy.stats import kstest
from toy_envs import tiny_model

from sb3_rainbow.networks import NoisyLinear
from sb3_rainbow.networks.noise import factorised_noise, noise_for_each_row

CPU = th.device("cpu")


def assert_independent_signed_roots_of_normals(draws):
    assert kstest((draws * draws.abs()).ravel(), "norm").pvalue > 0.001
    assert (th.corrcoef(draws.T) - th.eye(draws.shape[1])).abs().max() < 0.08


def test_noise_is_the_signed_root_of_independent_normals():
    th.manual_seed(1)
    assert_independent_signed_roots_of_normals(factorised_noise((3000, 7), CPU))


def test_acting_noise_is_exact_in_each_row_and_independent_between_rows_at_each_weight():
    th.manual_seed(1)
    draws = th.stack([noise_for_each_row(5, 7, CPU) for _ in range(3000)])
    assert_independent_signed_roots_of_normals(draws[:, 2])
    assert_independent_signed_roots_of_normals(draws[:, :, 3])


@pytest.mark.parametrize("draws", [1, 2, 16, 64])
def test_noisy_layer_equals_explicit_weight_matrices(draws):
    layer, inputs, noise = NoisyLinear(5, 3), th.randn(64, 5), th.randn(draws, 8)
    th.nn.init.uniform_(layer.weight_sigma), th.nn.init.uniform_(layer.bias_sigma)
    expected = [
        (layer.weight + layer.weight_sigma * th.outer(draw[5:], draw[:5])) @ row
        + layer.bias
        + layer.bias_sigma * draw[5:]
        for row, draw in zip(inputs, noise.repeat_interleave(64 // draws, dim=0), strict=True)
    ]
    th.testing.assert_close(layer.eval()(inputs, noise[:, :5], noise[:, 5:]), th.stack(expected))


def test_dueling_centres_the_advantages_on_the_value():
    network = tiny_model(distributional=False).policy.q_net.requires_grad_(False)
    network.output_layer.weight.zero_()
    network.output_layer.bias.copy_(th.tensor([10.0, 1.0, 5.0]))
    assert network(th.ones(1, 4)).flatten().tolist() == [8, 12]


def test_separate_streams_are_wang_et_als_two_branches():
    network = tiny_model(noisy=False, policy_kwargs={"net_arch": [8, 6], "separate_streams": True}).policy.q_net
    inputs, (*trunk, hidden, _, last) = th.randn(40, 4), network.layers
    shared = th.nn.Sequential(*trunk)(inputs)

    def branch(units, rows):
        return (shared @ hidden.weight[units].T + hidden.bias[units]).relu() @ last.weight[rows].T + last.bias[rows]

    value, advantages = branch(slice(6), slice(51)), branch(slice(6, 12), slice(51, None)).view(40, 2, 51)
    th.testing.assert_close(network(inputs), value[:, None] + advantages - advantages.mean(dim=1, keepdim=True))
