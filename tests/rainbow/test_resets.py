import copy

import pytest
import torch as th
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch.nn.utils import parametrizations
from toy_envs import tiny_model

from sb3_rainbow import PeriodicResetCallback
from sb3_rainbow.resets import reset_networks

SMALL = {"learning_starts": 10, "batch_size": 8, "seed": 0}
MODELS = {
    "rainbow": tiny_model,
    "dqn": lambda: DQN("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [8, 8]}, **SMALL),
    "sac": lambda: SAC("MlpPolicy", "Pendulum-v1", policy_kwargs={"net_arch": [8, 8]}, **SMALL),
}
LAST_LAYERS = {
    "rainbow": {"q_net.layers.5"},
    "dqn": {"q_net.q_net.4"},
    "sac": {"actor.mu", "actor.log_std", "critic.qf0.4", "critic.qf1.4"},
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("last_layers", [1, None])
def test_resets_layers_targets_and_optimiser_but_not_the_buffer(name, last_layers):
    model = MODELS[name]().learn(60)
    policy, before = model.policy, copy.deepcopy(model.policy.state_dict())
    optimizers = [policy.actor.optimizer, policy.critic.optimizer] if name == "sac" else [policy.optimizer]
    reset_networks(model, last_layers)
    parameters = dict(policy.named_parameters())
    for path, parameter in parameters.items():
        if "_target" not in path and "_average" not in path:
            is_reset = last_layers is None or path.rpartition(".")[0] in LAST_LAYERS[name]
            assert th.equal(parameter, before[path]) != is_reset, path
            assert any(optimizer.state.get(parameter, {}).get("step") for optimizer in optimizers) != is_reset
            target = path.replace(".", "_target.", 1)
            if target in parameters:
                assert th.equal(parameters[target], parameter if is_reset else before[target])
    assert model.replay_buffer.size() == 60


def test_shrink_and_perturb():
    model = tiny_model()
    first = model.policy.q_net.layers[0].weight
    th.nn.init.constant_(first, 10)
    reset_networks(model, last_layers=1, shrink=0.8)
    assert 0 < (first - 8).abs().max() <= 0.2 * 0.5  # A fresh weight lies within 1 / sqrt(4) of 0.
    assert th.equal(first, model.policy.q_net_target.layers[0].weight)


@pytest.mark.parametrize("name", MODELS)
def test_callback_counts_gradient_steps(name):
    model, callback = MODELS[name](), PeriodicResetCallback(10, last_layers=2)
    model.learn(120, callback)
    assert callback.n_resets == (model._n_updates - 1) // 10 > 1


def test_frozen_layers_are_left_alone():
    model = tiny_model()
    frozen, half_frozen, output = (model.policy.q_net.layers[depth] for depth in (0, 3, 5))
    frozen.requires_grad_(False), half_frozen.bias.requires_grad_(False)
    watched = frozen.weight, half_frozen.bias, half_frozen.weight, output.weight
    before = [each.clone() for each in watched]
    reset_networks(model)
    assert list(map(th.equal, watched, before, strict=True)) == [True, True, False, False]


@pytest.mark.parametrize(
    "norm", [parametrizations.spectral_norm, parametrizations.weight_norm, th.nn.utils.spectral_norm]
)
def test_a_body_under_a_weight_norm_is_reset(norm):
    class Body(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, 8)
            self.layer = norm(th.nn.Linear(4, 8))

        def forward(self, observations):
            return self.layer(observations)

    model = tiny_model(policy_kwargs={"features_extractor_class": Body}).learn(40)
    body, target = (network.features_extractor for network in (model.policy.q_net, model.policy.q_net_target))
    before = [parameter.clone() for parameter in body.parameters()]
    reset_networks(model)
    assert all((new - old).abs().max() > 0.02 for new, old in zip(body.parameters(), before, strict=True))
    th.testing.assert_close(target.state_dict(), body.state_dict())
    assert model.learn(10, reset_num_timesteps=False).n_updates > 8


def test_nothing_from_before_a_reset_is_trained_on_or_played():
    model = tiny_model(distributional=False, noisy=False, alpha=1, learning_rate=0)
    th.nn.init.constant_(model.policy.q_net.output_layer.bias, 100)
    th.nn.init.constant_(model.policy.q_net_target.output_layer.bias, 100)
    assert model.learn(34).q_values(th.zeros(4)).min() > 90
    reset_networks(model)
    assert abs(model.q_values(th.zeros(4))).max() < 10
    model.train(1, model.batch_size)  # Targets for eight updates had been prepared.
    assert model.diagnostics.take(model.replay_buffer, 0)["train/td_error"] < 10


def test_a_full_reset_of_sac_restores_its_temperature():
    model = SAC("MlpPolicy", "Pendulum-v1", ent_coef="auto_0.5", policy_kwargs={"net_arch": [8]}, **SMALL).learn(60)
    assert model.log_ent_coef.exp().item() < 0.499
    reset_networks(model)
    assert model.log_ent_coef.exp().item() == pytest.approx(0.5)
    assert not any(each.any() for each in model.ent_coef_optimizer.state[model.log_ent_coef].values())


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"last_layers=9.*has 3"):
        tiny_model().learn(10, PeriodicResetCallback(10, last_layers=9))
    with pytest.raises(TypeError, match="Cannot reset"):
        PPO("MlpPolicy", "CartPole-v1", device="cpu").learn(10, PeriodicResetCallback(10))
