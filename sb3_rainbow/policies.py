"""Rainbow's policies: an online and a target network, and the meaning of their outputs."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_rainbow import checks
from sb3_rainbow.acceleration import fast_cpu_matmul
from sb3_rainbow.networks import AnySizeCNN, DictExtractor, QNetwork
from sb3_rainbow.noisy import Noise
from sb3_rainbow.packing import ArrayCodec, codec_for
from sb3_rainbow.support import move_atoms
from sb3_rainbow.values import CategoricalValues, ScalarValues

_MAX_DEFAULT_BUFFER_BYTES = 2 * 2**30


def _counted_from_zero(obs: Any, space: spaces.Space) -> Any:
    """SB3's one-hot encoding ignores a discrete space's ``start``."""
    if isinstance(space, spaces.Dict):
        return {key: _counted_from_zero(value, space[key]) for key, value in obs.items()}
    if isinstance(space, spaces.Discrete):
        return obs - int(space.start)
    if isinstance(space, spaces.MultiDiscrete):
        return th.stack([obs[:, i] - int(start) for i, start in enumerate(space.start)], dim=1)
    return obs


def forget_optimizer_state(optimizer: th.optim.Optimizer, parameters: Iterable[th.Tensor]) -> None:
    # In place, since a CUDA graph holds these tensors. For Adam, zeros are the initial state.
    for parameter in parameters:
        for tensor in filter(th.is_tensor, optimizer.state.get(parameter, {}).values()):
            tensor.zero_()


class RainbowPolicy(BasePolicy):
    """The policy for flat observations, and the base of the others.

    ``dueling``, ``noisy``, ``distributional``, ``n_atoms`` and the support come from the algorithm.

    :param net_arch: the hidden layers' widths
    :param layer_norm: normalise the first hidden layer
    :param noisy_sigma: the noisy layers' initial sigma, before division by the square root of the fan-in
    """

    action_space: spaces.Discrete
    default_net_arch: ClassVar[tuple[int, ...]] = (128, 128)
    default_noisy_sigma: ClassVar[float] = 0.5
    default_extractor: ClassVar[type[BaseFeaturesExtractor]] = FlattenExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        net_arch: Sequence[int] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        layer_norm: bool = True,
        noisy_sigma: float | None = None,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        dueling: bool = True,
        noisy: bool = True,
        distributional: bool = True,
        n_atoms: int = 51,
        support: tuple[float, float] = (-1.0, 1.0),
    ) -> None:
        if optimizer_class is th.optim.Adam:
            optimizer_kwargs = {"eps": 1e-5, "fused": True, **(optimizer_kwargs or {})}
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or self.default_extractor,
            dict(features_extractor_kwargs or {}),
            normalize_images=normalize_images,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
        )
        widths = self.default_net_arch if net_arch is None else net_arch
        if not isinstance(widths, list | tuple):
            raise ValueError(f"net_arch={net_arch!r} is not allowed: use a list of widths, such as [64, 64].")
        self.net_arch = [checks.whole_number("a width in net_arch", width, 1) for width in widths]
        self.activation_fn, self.layer_norm = activation_fn, checks.switch("layer_norm", layer_norm)
        sigma = self.default_noisy_sigma if noisy_sigma is None else noisy_sigma
        self.noisy_sigma = checks.number("noisy_sigma", sigma, 0)
        self.dueling, self.noisy = dueling, noisy
        self.values = CategoricalValues(*support, n_atoms) if distributional else ScalarValues()
        self._codec = codec_for(observation_space)

        self.q_net, self.q_net_target = self.make_q_net(), self.make_q_net()
        self.centre_first_estimates()
        self.q_net_target.load_state_dict(self.q_net.state_dict())
        self.q_net_target.requires_grad_(False).eval()
        optimizer_arguments = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.q_net.parameters(), **optimizer_arguments)

    @classmethod
    def default_hyperparameters(cls, n_envs: int, observation_space: spaces.Space) -> dict[str, Any]:
        """What :class:`~sb3_rainbow.RainbowDQN` uses for the arguments that it is not given."""
        # Many envs make data cheap, so updates per vector step grow only as the square root of their number.
        updates_per_step = min(math.sqrt(n_envs), 16) / 2
        affordable = _MAX_DEFAULT_BUFFER_BYTES // codec_for(observation_space).nbytes
        return {
            "learning_rate": 1e-3,
            "buffer_size": max(min(max(100_000, 1000 * n_envs), 2_000_000, affordable), 16 * n_envs),
            "learning_starts": max(1000, 10 * n_envs),
            "batch_size": 128 if n_envs < 64 else 256 if n_envs < 1024 else 512,
            "train_freq": max(1, round(1 / updates_per_step)),
            "gradient_steps": max(1, round(updates_per_step)),
            "gamma": 0.99,
            "n_steps": 3,
            "target_update_gradient_steps": 50,
            "alpha": 0.5,
            "exploration_final_eps": 0.05,
        }

    def make_q_net(self) -> QNetwork:
        return self._q_net_over(self.make_features_extractor(), int(self.action_space.n))

    def _q_net_over(self, extractor: BaseFeaturesExtractor, n_actions: int) -> QNetwork:
        return QNetwork(
            extractor,
            self.net_arch,
            self.activation_fn,
            self.layer_norm,
            n_actions,
            self.values.outputs_per_action,
            self.dueling,
            self.noisy_sigma if self.noisy else None,
        )

    @th.no_grad()
    def centre_first_estimates(self) -> None:
        """Make a new output layer expect returns near 0, not the middle of the support."""
        if isinstance(self.values, CategoricalValues):
            support = self.values.support
            logits = -12 * (support - support.new_zeros(()).clamp(support[0], support[-1])).abs()
            self.q_net.output_layer.get_parameter("bias").view(-1, len(support)).add_(
                logits / (support[-1] - support[0])
            )

    def set_support(self, v_min: float, v_max: float) -> None:
        """Move the atoms, keeping what both networks have learned."""
        support = self.values.get_buffer("support")
        moved = th.linspace(v_min, v_max, len(support), device=support.device)
        for network in (self.q_net, self.q_net_target):
            move_atoms(network.output_layer, support, moved)
        support.copy_(moved)
        # Adam's running averages belong to the old atoms, and would hold the new ones back.
        forget_optimizer_state(self.optimizer, self.q_net.output_layer.parameters())

    def prepare(self, obs: PyTorchObs) -> Any:
        """The networks' input. It has no parameters, so both networks can share one result."""
        obs = _counted_from_zero(obs, self.observation_space)
        return preprocess_obs(obs, self.observation_space, self.normalize_images)

    def outputs(self, network: QNetwork, inputs: Any, noise: Noise) -> th.Tensor:
        """Shape (batch, actions, outputs per action), for inputs from :meth:`prepare`."""
        return network(inputs, noise)

    def forward(self, obs: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        """Q-values, of shape (batch, actions)."""
        rows = len(next(iter(obs.values())) if isinstance(obs, dict) else obs)
        with fast_cpu_matmul(rows):
            noise = Noise.OFF if deterministic else Noise.PER_ROW
            return self.values.mean(self.outputs(self.q_net, self.prepare(obs), noise))

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        return self(observation, deterministic).argmax(dim=1) + int(self.action_space.start)

    def obs_to_tensor(self, observation: np.ndarray | dict[str, np.ndarray]) -> tuple[PyTorchObs, bool]:
        codec = self._codec
        if not (
            isinstance(codec, ArrayCodec)
            and codec.binary
            and isinstance(observation, np.ndarray)
            and (observation.dtype, observation.shape[1:]) == (codec.dtype, codec.shape)
        ):
            return super().obs_to_tensor(observation)
        # A batch of boards is megabytes: spare it SB3's copy, and send it to a GPU packed.
        if self.device.type == "cpu":
            return th.from_numpy(np.require(observation, requirements=["C", "W"])), True
        return codec.to_torch(codec.encode(observation, len(observation)), self.device), True

    def set_training_mode(self, mode: bool) -> None:
        if self.q_net.training != mode:
            self.q_net.train(mode)
        self.training = mode

    def architecture(self) -> dict[str, Any]:
        """The arguments that have defaults, resolved, so that a saved model outlives a change of defaults."""
        return {"net_arch": self.net_arch, "layer_norm": self.layer_norm, "noisy_sigma": self.noisy_sigma}

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {
            **super()._get_constructor_parameters(),
            "lr_schedule": self._dummy_schedule,
            "activation_fn": self.activation_fn,
            "features_extractor_class": self.features_extractor_class,
            "features_extractor_kwargs": self.features_extractor_kwargs,
            "optimizer_class": self.optimizer_class,
            "optimizer_kwargs": self.optimizer_kwargs,
            "dueling": self.dueling,
            "noisy": self.noisy,
            "distributional": isinstance(self.values, CategoricalValues),
            "n_atoms": self.values.outputs_per_action,
            **self.architecture(),
        }


MlpPolicy = RainbowPolicy


class CnnPolicy(RainbowPolicy):
    """For images and boards of any size, channels first."""

    default_net_arch = (256,)
    default_extractor = AnySizeCNN

    @classmethod
    def default_hyperparameters(cls, n_envs: int, observation_space: spaces.Space) -> dict[str, Any]:
        defaults = super().default_hyperparameters(n_envs, observation_space)
        if min((observation_space.shape or (0,))[-2:]) < 36:
            return defaults | {"learning_rate": 5e-4, "batch_size": defaults["batch_size"] // 2}
        # Atari-sized: near the data-efficient Rainbow of van Hasselt et al. 2019.
        return defaults | {
            "learning_rate": 1e-4,
            "batch_size": defaults["batch_size"] // 4,
            "target_update_gradient_steps": 2000,
        }


class MultiInputPolicy(RainbowPolicy):
    """For Dict observations."""

    default_extractor = DictExtractor
