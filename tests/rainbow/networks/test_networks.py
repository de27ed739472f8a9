import copy

import numpy as np
import pytest
import torch as th
from scipy.stats import kstest
from toy_envs import snakes, tiny_model

from sb3_rainbow.common.descent import descend
from sb3_rainbow.networks import Noise, NoisyLinear, products
from sb3_rainbow.targets import Networks

CPU = th.device("cpu")


def seeded_noise(groups=1):
    th.manual_seed(1)
    return Noise(groups)


def test_noise_is_the_signed_root_of_independent_normals():
    noise = seeded_noise()
    draws = th.cat([noise.draw(2000, 7, CPU).view(-1, 7), *(noise.draw(1, 7, CPU) for _ in range(2000))]).numpy()
    assert kstest((draws * abs(draws)).ravel(), "norm").pvalue > 0.001
    assert abs(np.corrcoef(np.hstack([draws[:-1], draws[1:]]).T) - np.eye(14)).max() < 0.06


@pytest.mark.parametrize("groups", [1, 2, None])
def test_noisy_layer_equals_explicit_weight_matrices(groups):
    layer, inputs = NoisyLinear(5, 3), th.randn(4, 5)
    th.nn.init.uniform_(layer.weight_sigma), th.nn.init.uniform_(layer.bias_sigma)
    draws = seeded_noise().draw(groups or 4, 8, CPU).repeat(4 // (groups or 4), 1)
    expected = [
        (layer.weight + layer.weight_sigma * th.outer(draw[5:], draw[:5])) @ row
        + layer.bias
        + layer.bias_sigma * draw[5:]
        for row, draw in zip(inputs, draws, strict=True)
    ]
    th.testing.assert_close(layer.eval()(inputs, seeded_noise(groups)), th.stack(expected))


def test_dueling_centres_the_advantages_on_the_value():
    assert tiny_model().policy.q_net.combine_streams(th.tensor([10.0, 1.0, 5.0])).tolist() == [8, 12]


@pytest.mark.parametrize("groups", [0, 1, 3, None])
@pytest.mark.parametrize("switches", [{}, {"noisy": False}, {"distributional": False}])
def test_dueling_on_the_weights_gives_the_outputs_and_gradients_of_dueling_on_each_row(groups, switches):
    network, inputs = tiny_model(**switches).policy.q_net, th.randn(60, 4)

    def outputs_and_gradients(outputs):
        return outputs, th.autograd.grad(outputs.sin().mean(), list(network.parameters()), allow_unused=True)

    ours = network(inputs, None if groups == 0 else seeded_noise(groups))
    hidden, noise = inputs, None if groups == 0 else seeded_noise(groups)
    for layer in network.layers:
        hidden = layer(hidden, noise) if isinstance(layer, th.nn.Linear) else layer(hidden)
    value, advantages = hidden.view(60, 3, -1).split([1, 2], dim=1)
    expected = value + advantages - advantages.mean(dim=1, keepdim=True)
    th.testing.assert_close(outputs_and_gradients(ours), outputs_and_gradients(expected))


def test_separate_streams_are_wang_et_als_two_branches():
    network = tiny_model(noisy=False, policy_kwargs={"net_arch": [8, 6], "separate_streams": True}).policy.q_net
    inputs, (*trunk, hidden, _, last) = th.randn(40, 4), network.layers
    shared = th.nn.Sequential(*trunk)(inputs)

    def branch(units, rows):
        return (shared @ hidden.weight[units].T + hidden.bias[units]).relu() @ last.weight[rows].T + last.bias[rows]

    value, advantages = branch(slice(6), slice(51)), branch(slice(6, 12), slice(51, None)).view(40, 2, 51)
    th.testing.assert_close(network(inputs), value[:, None] + advantages - advantages.mean(dim=1, keepdim=True))


@pytest.mark.skipif(not th.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("with_gradient", [False, True])
def test_products_through_onednn_are_float32_on_any_cpu(with_gradient, monkeypatch):
    monkeypatch.setattr(products, "PREFERS_ONEDNN", True)
    arguments = [th.randn(shape, requires_grad=True) for shape in ((512, 300), (200, 300), (200,))]
    with th.set_grad_enabled(with_gradient), th.profiler.profile() as profile:
        outputs = products.linear(*arguments)
    assert any("mkldnn" in event.key for event in profile.key_averages())
    exact = th.nn.functional.linear(*(each.double() for each in arguments))
    th.testing.assert_close(outputs, exact.float(), atol=1e-3, rtol=0)  # bfloat16 would be off by 0.1.
    if with_gradient:
        ours, theirs = (th.autograd.grad(each.square().mean(), arguments) for each in (outputs, exact))
        th.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


@pytest.mark.parametrize("head", ["categorical", "scalar", "quantile", "hl_gauss"])
@pytest.mark.parametrize("policy", ["SnakePolicy", "CnnPolicy"])
def test_acting_and_updating_stay_on_the_device(policy, head):
    # Meta tensors hold no values, so this fails on any read-back or stray CPU tensor, with no card needed.
    model, meta = tiny_model(snakes(actions="absolute"), policy, head=head), th.device("meta")
    model.learn(24).policy.to(meta)
    model.replay_buffer.device = meta
    model.policy.optimizer = th.optim.Adam(model.policy.q_net.parameters())
    assert model._update(model._lesson(16, Networks(model.policy, model.policy.q_net))).device == meta
    assert model.policy._predict(model.policy.obs_to_tensor(model._last_obs)[0], deterministic=False).device == meta


@pytest.mark.parametrize("max_norm", [0.01, 100.0])
@pytest.mark.parametrize(
    "options",
    [{"fused": True}, {"fused": True, "weight_decay": 0.1, "betas": (0.5, 0.6)}, {"amsgrad": True, "fused": True}, {}],
)
def test_descending_is_torchs_clipped_step(max_norm, options):
    ours, inputs = th.nn.Linear(3, 2), th.randn(5, 3)
    theirs = copy.deepcopy(ours)
    optimizers = [th.optim.Adam(each.parameters(), 0.1, eps=0.01, **options) for each in (ours, theirs)]
    for _ in range(4):
        norm = descend(optimizers[0], ours(inputs).square().mean(), max_norm)
        theirs.zero_grad()
        theirs(inputs).square().mean().backward()
        assert norm == pytest.approx(th.nn.utils.clip_grad_norm_(theirs.parameters(), max_norm).item(), rel=1e-4)
        optimizers[1].step()
    th.testing.assert_close(ours.state_dict(), theirs.state_dict())
    th.testing.assert_close(*(optimizer.state_dict()["state"] for optimizer in optimizers))
