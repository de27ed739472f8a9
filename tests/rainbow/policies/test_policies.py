import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from toy_envs import Sampled, reloaded, snakes, tiny_model

from sb3_rainbow import RainbowDQN, evaluate
from sb3_rainbow.networks import NormalisedCNN, ShallowCNN


class Given(BaseFeaturesExtractor):
    def __init__(self, space, encoder):
        super().__init__(space, 8)
        self.encoder = encoder

    def forward(self, observations):
        return self.encoder(observations)


def model_with(encoder, **kwargs):
    arguments = {"features_extractor_class": Given, "features_extractor_kwargs": {"encoder": encoder}}
    return tiny_model(policy_kwargs=arguments, target_update_gradient_steps=5, **kwargs)


@pytest.mark.parametrize("batch_size", [16, 512])  # The larger also needs a copy for looking ahead.
def test_a_given_encoder_is_trained_and_the_target_has_its_own(batch_size):
    encoder = th.nn.Linear(4, 8)
    before, model = encoder.weight.clone(), model_with(encoder, batch_size=batch_size).learn(45)
    assert encoder.weight.requires_grad and 0 < (encoder.weight - before).abs().max() < 0.05
    target = model.policy.q_net_target.features_extractor.encoder.weight
    assert 0 < (target - encoder.weight).abs().max() < 0.01
    assert th.equal(reloaded(model).policy.q_net_target.features_extractor.encoder.weight, target)


@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_frozen_encoder_stays_as_it_was_with_its_running_statistics(is_frozen):
    encoder = th.nn.Sequential(th.nn.Linear(4, 8), th.nn.BatchNorm1d(8)).requires_grad_(not is_frozen)
    before = {name: each.clone() for name, each in encoder.state_dict().items()}
    model_with(encoder).learn(60)
    assert {th.equal(each, before[name]) for name, each in encoder.state_dict().items()} == {is_frozen}


def first_convolution(model):
    return next(layer for layer in model.policy.q_net.modules() if isinstance(layer, th.nn.Conv2d))


@pytest.mark.parametrize(
    ("dtype", "high"), [(bool, 1), (np.uint8, 1), (np.uint8, 255), (np.float32, 255), (np.int32, 9)]
)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((10, 10, 4), 2),
        ((6, 6, 7), 2),
        ((7, 6, 6), 0),
        ((6, 7, 2), 2),
        ((3, 9, 14), 0),
        ((40, 50, 3), 2),
        ((4, 40, 40), 0),
    ],
)
def test_channels_are_read_as_channels(shape, axis, dtype, high):
    space, seen = spaces.Box(0, high, shape, dtype), []
    model, observation = tiny_model(Sampled(space), "CnnPolicy", buffer_size=10), space.sample()
    first_convolution(model).register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model.predict(observation)
    divisor = 1 if high < 255 else 255 if max(shape) >= 36 else 255 / 64  # A board's bytes may be small codes.
    np.testing.assert_allclose(seen[0][0], np.moveaxis(observation, axis, 0) / divisor, rtol=1e-6)


@pytest.mark.parametrize("size", [(6, 6), (7, 7), (7, 10), (8, 4)])
def test_snakes_boards_are_channels_first_at_any_size(size):
    assert first_convolution(tiny_model(snakes(height=size[0], width=size[1]), "CnnPolicy")).in_channels == 7


@pytest.mark.parametrize("shape", [(5, 5, 5), (5, 6, 7), (8, 6, 8)])
def test_an_ambiguous_shape_is_asked_about(shape):
    env, stated = Sampled(spaces.Box(0, 1, shape)), {"features_extractor_kwargs": {"channels": "last"}}
    with pytest.raises(ValueError, match="first or last"):
        tiny_model(env, "CnnPolicy")
    assert first_convolution(reloaded(tiny_model(env, "CnnPolicy", policy_kwargs=stated))).in_channels == shape[2]


def test_a_channels_last_image_is_played_after_a_load():
    env = Sampled(spaces.Box(0, 255, (9, 9, 3), np.uint8))
    model = reloaded(tiny_model(env, "CnnPolicy", buffer_size=10))
    assert evaluate(model, env, 2).noise_off.lengths.tolist() == [5, 5] and reloaded(model, env).learn(5)


@pytest.mark.parametrize(
    ("space", "name"),
    [
        (spaces.Tuple([spaces.Tuple([spaces.Discrete(2)])]), "Tuple space inside a Tuple"),
        (spaces.Text(4), "Text"),
        (spaces.Sequence(spaces.Discrete(2)), "Sequence"),
        (spaces.Dict(inner=spaces.Dict(x=spaces.Discrete(2))), "Dict space inside a Dict"),
    ],
)
@pytest.mark.parametrize("vector", [False, True])
def test_other_spaces_are_refused_by_name(space, name, vector):
    with pytest.raises(ValueError, match=f"cannot read a {name}"):
        tiny_model(gym.vector.SyncVectorEnv([lambda: Sampled(space)]) if vector else Sampled(space))


@pytest.mark.parametrize(
    ("side", "given", "body", "widths"),
    [(12, {}, ShallowCNN, [128]), (13, {}, NormalisedCNN, [256]), (12, {"features_dim": 8}, NormalisedCNN, [256])],
)
def test_small_boards_get_the_shallow_cnn(side, given, body, widths):
    arguments = {"features_extractor_kwargs": given}
    policy = reloaded(tiny_model(snakes(height=side), "CnnPolicy", policy_kwargs=arguments)).policy
    assert (type(policy.q_net.features_extractor.cnn), policy.net_arch) == (body, widths)


def test_the_shallow_cnns_first_features_do_not_depend_on_where_a_pattern_lies():
    body, boards = ShallowCNN(spaces.Box(0, 1, (2, 12, 12))), th.zeros(3, 2, 12, 12)
    boards[0, 0, 2, 2] = boards[0, 1, 2, 3] = boards[1, 0, 8, 6] = boards[1, 1, 8, 7] = 1
    boards[2, 0, 8, 7] = boards[2, 1, 8, 6] = 1
    here, there, mirrored = body(boards)
    assert th.allclose(here[:32], there[:32], atol=1e-6) and not th.allclose(here[:32], mirrored[:32], atol=1e-3)
    assert not th.allclose(here[32:], there[32:], atol=1e-3)


@pytest.mark.parametrize("as_dict", [False, True])
def test_every_network_subtracts_the_mean_picture_of_the_warm_up_from_then_on(as_dict):
    image = spaces.Box(0, 255, (1, 36, 36), np.uint8)
    image.sample = lambda: np.full(image.shape, np.random.choice([41, 61]), np.uint8)
    space, policy = (spaces.Dict(image=image), "MultiInputPolicy") if as_dict else (image, "CnnPolicy")
    if as_dict:
        space.sample = lambda: {"image": image.sample()}

    def backgrounds(model):
        return th.stack([each for name, each in model.policy.named_buffers() if name.endswith("background")])

    model = tiny_model(Sampled(space), policy).learn(36)
    first = backgrounds(model).clone()
    assert len(first) == 3 and (first == first[0]).all() and (first - 51 / 255).abs().max() < 0.02
    assert th.equal(backgrounds(model.learn(8)), first)


@pytest.mark.parametrize("as_dict", [False, True])
@pytest.mark.parametrize(
    ("side", "n_envs", "updates", "batch"), [(84, 1, 0.25, 32), (7, 8, 4, 32), (7, 64, 2, 128), (84, 64, 1, 256)]
)
def test_the_pace_on_images(side, n_envs, updates, batch, as_dict):
    image = spaces.Box(0, 255, (side, side, 3), np.uint8)
    space, policy = (spaces.Dict(image=image), "MultiInputPolicy") if as_dict else (image, "CnnPolicy")
    model = RainbowDQN(policy, gym.vector.SyncVectorEnv([lambda: Sampled(space)] * n_envs), buffer_size=n_envs)
    assert (model.gradient_steps / model.train_freq.frequency, model.batch_size) == (updates, batch)
