"""IQN, Munchausen targets and the Impala body, and what they need of a head's interface."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy import special, stats
from toy_envs import Table, reloaded, snakes, table_envs, tiny_model

from sb3_rainbow import PeriodicResetCallback, RainbowDQN, evaluate
from sb3_rainbow.export import GreedyPolicy, export_onnx
from sb3_rainbow.heads import Head, ImplicitQuantileHead, Returns
from sb3_rainbow.networks import ImpalaCNN
from sb3_rainbow.pretrained import export_agent, import_agent
from sb3_rainbow.resets import reset_networks
from sb3_rainbow.targets import Munchausen

QUICK = {
    "learning_rate": 0.005,
    "batch_size": 64,
    "gradient_steps": 2,
    "n_steps": 1,
    "policy_kwargs": {"net_arch": [32, 32]},
}


def test_iqn_learns_the_quantiles_of_a_known_return():
    """Two steps each pay a standard normal, so the return is normal with a variance of 1 + gamma ** 2."""
    normal = stats.norm.ppf((np.arange(200) + 0.5) / 200)
    table = [[[(reward, 1) for reward in normal]], [[(reward, None) for reward in normal]]]
    options = {"head": ImplicitQuantileHead(kappa=0), "gamma": 0.9, "noisy": False, "prioritized": False}
    model = tiny_model(table_envs(table, 16), **QUICK, **options, buffer_size=16_000).learn(16_000)
    quantiles, probabilities = model.return_distribution(np.arange(2))
    wanted = stats.norm.ppf((np.arange(32) + 0.5) / 32) * np.sqrt([[1 + 0.9**2], [1]])
    np.testing.assert_allclose(quantiles[:, 0, 1:-1], wanted[:, 1:-1], atol=0.15)
    assert (probabilities == 1 / 32).all()


def test_iqn_draws_new_fractions_for_each_row_in_training_and_none_in_play():
    model, seen = tiny_model(head="iqn", exploration="greedy"), []
    model.policy.q_net.head_layer.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[1]))
    model.q_values(np.zeros(4))
    assert seen.pop() is None
    fractions = th.cat(model.learn(40) and seen)
    assert fractions.shape[1] == 8 and len(fractions.unique()) > 0.99 * fractions.numel()
    assert stats.kstest(fractions.flatten(), "uniform").pvalue > 0.001


class Masked(Table):
    """Its third action is never allowed."""

    def action_masks(self):
        return np.array([True, True, False])


@pytest.mark.parametrize(
    ("head", "is_masked"), [("scalar", False), ("categorical", False), ("iqn", False), ("scalar", True)]
)
def test_munchausen_finds_the_soft_values_of_a_small_mdp(head, is_masked):
    """Vieillard et al., theorem 1: it is soft value iteration at (1 - scale) * temperature, with wider gaps."""
    rewards, gamma, temperature, scale = np.array([[0.0, 0.3], [1.0, 0.5]]), 0.9, 0.5, 0.6
    table = [[[(rewards[0, 0], 1)], [(rewards[0, 1], None)]], [[(rewards[1, 0], None)], [(rewards[1, 1], None)]]]
    cooler = (1 - scale) * temperature
    soft_q = rewards.copy()
    soft_q[0, 0] += gamma * cooler * special.logsumexp(rewards[1] / cooler)
    soft_v = cooler * special.logsumexp(soft_q / cooler, axis=1, keepdims=True)
    wanted = soft_v + (soft_q - soft_v) / (1 - scale)

    masked_table = [[*actions, [(0, None)]] for actions in table]
    env = gym.vector.SyncVectorEnv([lambda: Masked(masked_table)] * 8) if is_masked else table_envs(table)
    options = {"noisy": False, "exploration_final_eps": 1.0, "target_update_gradient_steps": 20, "dueling": False}
    target = Munchausen(temperature, scale, floor=-2.0)
    model = tiny_model(env, head=head, target=target, gamma=gamma, use_masking=is_masked, **QUICK, **options)
    if is_masked:  # An action that is never trained may have any value.
        for network in (model.policy.q_net, model.policy.q_net_target):
            network.output_layer.bias.data[2] = 50
    np.testing.assert_allclose(model.learn(6400).q_values(np.arange(2))[:, :2], wanted, atol=0.05)


def test_impala_has_the_papers_shape_on_atari():
    body = ImpalaCNN(spaces.Box(0, 255, (4, 84, 84), np.uint8)).eval()
    images = th.rand(2, 4, 84, 84)
    maps = body.layers[:-3](images)
    assert maps.shape == (2, 64, 11, 11) and body.features_dim == 64 * 6 * 6
    th.testing.assert_close(body(images), th.nn.functional.adaptive_max_pool2d(maps.relu(), 6).flatten(1))
    convolutions = [layer for layer in body.modules() if isinstance(layer, th.nn.Conv2d)]
    norms = [th.linalg.matrix_norm(layer.weight.flatten(1), 2).item() for layer in convolutions]
    assert len(convolutions) == 15 and sum(norm == pytest.approx(1, abs=0.08) for norm in norms) >= 12


@pytest.fixture(scope="module")
def all_three():
    body = {"features_extractor_class": ImpalaCNN, "features_extractor_kwargs": {"width": 1}, "net_arch": [8]}
    options = {"head": "iqn", "target": "munchausen", "risk": "cvar", "use_masking": True, "gradient_steps": 1}
    return tiny_model(snakes(), "CnnPolicy", policy_kwargs=body, **options).learn(120, PeriodicResetCallback(6))


def test_all_three_train_with_masks_and_resets_and_are_saved(all_three, tmp_path):
    boards = snakes().reset(seed=0)[0]
    assert all_three.reset_record["count"] == 1 and np.isfinite(all_three.q_values(boards)).all()
    np.testing.assert_array_equal(reloaded(all_three).q_values(boards), all_three.q_values(boards))
    assert "wall" not in evaluate(all_three, n_games=4, max_steps=4).noise_on.endings
    all_three.save_checkpoint(tmp_path / "checkpoint")
    assert RainbowDQN.load_checkpoint(tmp_path / "checkpoint", snakes()).learn(16).n_updates > all_three.n_updates


def test_all_three_are_exported(all_three, tmp_path):
    boards = snakes(5).reset(seed=0)[0]
    onnxruntime = pytest.importorskip("onnxruntime")
    export_onnx(all_three, tmp_path / "model.onnx")
    q_values, _ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"observations": boards})
    np.testing.assert_allclose(q_values, all_three.q_values(boards), atol=1e-5)
    program = th.export.export(GreedyPolicy(all_three), (th.tensor(boards),))
    np.testing.assert_array_equal(program.module()(th.tensor(boards)), all_three.predict(boards, deterministic=True)[0])


def test_iqns_layer_is_reset_and_exported_with_its_network(tmp_path):
    model = tiny_model(head="iqn").learn(60)
    export_agent(model, tmp_path / "agent")
    np.testing.assert_array_equal(import_agent(tmp_path / "agent").q_values(np.ones(4)), model.q_values(np.ones(4)))
    online, target = (network.head_layer.linear.weight for network in (model.policy.q_net, model.policy.q_net_target))
    before = online.clone()
    assert not th.equal(online, target)
    reset_networks(model)
    assert th.equal(online, target) and (online - before).abs().max() > 0.1


class Offset(Head):
    outputs_per_action = 1

    def __init__(self):
        super().__init__()
        self.offset = th.nn.Parameter(th.zeros(()))

    def distribution(self, outputs):
        return Returns(outputs + self.offset, th.ones_like(outputs))

    def loss(self, outputs, targets):
        return (self.mean(outputs) - targets.mean()).square()


@pytest.mark.parametrize("target", ["max_q", "double_q", "munchausen"])
def test_a_heads_parameters_have_a_target_copy(target):
    """With one action that pays 1 and a target network that stays at 0, the value must settle at 1, not at 10."""
    options = {"gamma": 0.9, "noisy": False, "dueling": False, "target_update_gradient_steps": 10**6}
    model = tiny_model(table_envs([[[(1, 0)]]]), head=Offset, target=target, **QUICK, **options)
    for network in (model.policy.q_net, model.policy.q_net_target):
        for parameter in network.output_layer.requires_grad_(False).parameters():
            parameter.zero_()
    policy = reloaded(model.learn(2400)).policy
    assert model.q_values(0).item() == pytest.approx(1, abs=0.05) and policy.target_head.offset == 0
    assert policy.playing_head.offset == model.q_values(0).item() != policy.head.offset
    policy.update_target(1.0)
    assert policy.target_head.offset == policy.head.offset
