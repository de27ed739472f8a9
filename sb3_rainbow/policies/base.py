"""Rainbow's policy: its networks, and the head that gives their outputs a meaning."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.common.utils import get_device
from torch import nn

from sb3_rainbow.common import checks, devices, files, generators
from sb3_rainbow.common.optimizers import forget_optimizer_state, make_optimizer
from sb3_rainbow.common.trees import count_rows
from sb3_rainbow.heads import CategoricalHead, Evidence, Head
from sb3_rainbow.networks import NO_NOISE, FlatExtractor, Noise, QNetwork
from sb3_rainbow.networks.noise import factorised_noise, noise_for_each_row
from sb3_rainbow.networks.polyak import RunningAverage, copy_buffers, polyak_update
from sb3_rainbow.policies.defaults import flat_defaults
from sb3_rainbow.policies.inputs import Inputs
from sb3_rainbow.policies.risk import Neutral, Risk
from sb3_rainbow.saving import policy_files
from sb3_rainbow.saving.old_weights import current_weights

# In rows times parameters: from where a second thread pays for itself, and from where threads within an operation do.
_SHARED_WORK = 16_000_000
_LARGE_WORK = 500_000_000


class RainbowPolicy(BasePolicy):
    """The policy for flat observations, and the base of the others.

    It holds three networks of one shape. ``q_net`` is the online network, which is trained. ``q_net_target`` gives the
    targets. ``q_net_average`` holds a running average of the online weights, and plays outside training.

    ``dueling``, ``noisy``, ``head`` and ``risk`` come from the algorithm.

    :param net_arch: the hidden layers' widths
    :param layer_norm: normalise the first hidden layer
    :param noisy_sigma: the noisy layers' initial sigma, before division by the square root of the fan-in
    :param separate_streams: give each dueling stream a last hidden layer of its own, as Wang et al. do
    """

    action_space: spaces.Discrete
    _anchor: th.Tensor
    default_net_arch: ClassVar[tuple[int, ...]] = (128, 128)
    default_noisy_sigma: ClassVar[float] = 0.5
    default_extractor: ClassVar[type[BaseFeaturesExtractor]] = FlatExtractor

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
        head: Head | None = None,
        risk: Risk | None = None,
        separate_streams: bool = False,
    ) -> None:
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or self.default_extractor,
            dict(features_extractor_kwargs or {}),
            normalize_images=normalize_images,
            optimizer_class=optimizer_class,
            optimizer_kwargs=checks.plain(optimizer_kwargs),
        )
        widths = self.default_net_arch if net_arch is None else net_arch
        if not isinstance(widths, list | tuple):
            raise ValueError(f"net_arch={net_arch!r} is not allowed: use a list of widths, such as [64, 64].")
        self.net_arch = [checks.whole_number("a width in net_arch", width, 1) for width in widths]
        self.activation_fn = activation_fn
        self.layer_norm = checks.switch("layer_norm", layer_norm)
        sigma = self.default_noisy_sigma if noisy_sigma is None else noisy_sigma
        self.noisy_sigma = checks.number("noisy_sigma", sigma, 0)
        self.separate_streams = checks.switch("separate_streams", separate_streams)
        if separate_streams and not self.net_arch:
            raise ValueError("separate_streams needs a hidden layer, and net_arch is empty.")
        self.dueling = dueling
        self.noisy = noisy
        self.risk = risk
        self.head = CategoricalHead() if head is None else head
        self._inputs = Inputs(observation_space, normalize_images)

        self.register_buffer("_anchor", th.empty(0), persistent=False)  # It moves with the networks.
        self.q_net = self.make_q_net()
        self.add_initial_bias()
        self.q_net_target = self.frozen_copy()
        self.q_net_average = self.frozen_copy()
        self.average = RunningAverage()
        self.head_has_parameters = bool(list(self.head.parameters()))
        self.head_target = copy.deepcopy(self.head).requires_grad_(False).eval() if self.head_has_parameters else None
        self.head_average = copy.deepcopy(self.head_target)
        self.q_net.eval()  # Until training starts.
        self._size = sum(parameter.numel() for parameter in self.q_net.parameters())
        self._has_convolutions = any(isinstance(module, nn.Conv2d) for module in self.q_net.modules())
        self._has_modes = not (self.q_net.ignores_mode() and type(self.head).__module__.startswith("sb3_rainbow."))
        trained = [*self.q_net.parameters(), *self.head.parameters()]
        self.optimizer = make_optimizer(optimizer_class, trained, float(lr_schedule(1)), self.optimizer_kwargs)

    @classmethod
    def default_hyperparameters(cls, n_envs: int, observation_space: spaces.Space) -> dict[str, Any]:
        """What :class:`~sb3_rainbow.RainbowDQN` uses for arguments left at None."""
        return flat_defaults(n_envs, observation_space)

    # The networks

    def make_q_net(self) -> QNetwork:
        return self.q_net_over(self.make_features_extractor(), int(self.action_space.n))

    def q_net_over(self, body: BaseFeaturesExtractor, n_actions: int) -> QNetwork:
        return QNetwork(
            body,
            self.net_arch,
            self.activation_fn,
            self.layer_norm,
            n_actions,
            self.head,
            self.dueling,
            self.noisy_sigma if self.noisy else None,
            self.separate_streams,
        )

    def frozen_copy(self) -> QNetwork:
        """A network with the online one's weights, and no tensor in common with it."""
        with generators.restored():
            network = self.make_q_net()
        own = {id(tensor) for tensor in (*self.q_net.parameters(), *self.q_net.buffers())}
        if any(id(tensor) in own for tensor in (*network.parameters(), *network.buffers())):
            network = copy.deepcopy(network)  # The body was handed a module, and both networks hold it.
        network.to(self.device).load_state_dict(self.q_net.state_dict())
        return network.requires_grad_(False).eval()

    @property
    def playing_network(self) -> QNetwork:
        """The network behind ``predict``, evaluation and export."""
        return self.q_net_average if self.average.updates else self.q_net

    @property
    def playing_head(self) -> Head:
        return self.head_average if self.head_average is not None and self.average.updates else self.head

    @property
    def target_head(self) -> Head:
        return self.head if self.head_target is None else self.head_target

    def update_target(self, tau: float) -> None:
        self._polyak_update(self.q_net_target, self.head_target, tau)

    def update_average(self, new_updates: int, horizon: int) -> None:
        share = self.average.advance(new_updates, horizon)
        if share:
            self._polyak_update(self.q_net_average, self.head_average, share)

    def _polyak_update(self, network: QNetwork, head: Head | None, share: float) -> None:
        polyak_update(self.q_net, network, share)
        if head is not None:
            polyak_update(self.head, head, share)

    def trained_parameters(self) -> list[th.Tensor]:
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    @th.no_grad()
    def add_initial_bias(self) -> None:
        bias = self.q_net.output_layer.bias
        bias.view(-1, self.head.outputs_per_action).add_(self.head.initial_bias().to(bias.device))

    def adapt_head(self, evidence: Evidence) -> bool:
        """Returns whether the outputs' meaning has changed."""
        return self._after_rewriting(self.head.adapt(evidence, self._output_layers()))

    def set_range(self, v_min: float | None, v_max: float | None) -> None:
        self._after_rewriting(self.head.set_range(v_min, v_max, self._output_layers()))

    def _output_layers(self) -> list[nn.Module]:
        return [network.output_layer for network in (self.q_net, self.q_net_target, self.q_net_average)]

    def _head_copies(self) -> list[Head]:
        return [head for head in (self.head_target, self.head_average) if head is not None]

    def _after_rewriting(self, was_rewritten: bool) -> bool:
        if was_rewritten:  # Adam's running averages belong to the old outputs, and would hold the new ones back.
            forget_optimizer_state(self.optimizer, self.q_net.output_layer.parameters())
            for head in self._head_copies():
                copy_buffers(self.head, head)
        return was_rewritten

    # From observations to actions

    def accepts(self, observation_space: spaces.Space) -> bool:
        """Whether it can play an env with these observations."""
        return observation_space == self.observation_space

    def as_batch(self, observation: Any) -> tuple[Any, bool]:
        """The observation as arrays with a row for each game, and whether it had those rows already."""
        return self._inputs.as_batch(observation)

    def obs_to_tensor(self, observation: Any) -> tuple[PyTorchObs, bool]:
        batch, is_batch = self.as_batch(observation)
        return devices.to_device(batch, self.device), is_batch

    def prepare(self, obs: PyTorchObs) -> Any:
        """The networks' input. This step has no parameters, so all the networks can share one result."""
        return self._inputs.encoded(obs)

    def outputs(self, network: QNetwork, inputs: Any, noise: Noise = NO_NOISE) -> th.Tensor:
        """Shape (rows, actions, outputs per action), for inputs from :meth:`prepare`."""
        return network(inputs, noise)

    def preferences(self, outputs: th.Tensor, head: Head | None = None) -> th.Tensor:
        """What actions are ranked by: their Q-values, unless there is a ``risk``. Shape (rows, actions).

        :param head: the one that reads these outputs; by default, the online network's
        """
        head = self.head if head is None else head
        if self.risk is None or type(self.risk) is Neutral:
            return head.mean(outputs)
        return self.risk(head.distribution(outputs))

    def acting_noise(self, rows: int) -> Noise:
        """For the training envs: each row has its own."""
        return Noise(self.layer_noise(rows), self._uniform(rows))

    def update_noise(self, updates: int, batch_size: int) -> Noise:
        """For several updates' batches, one after the other. The rows of a batch share their layers' noise."""
        layers = factorised_noise((updates, self.q_net.noise_size), self.device) if self.noisy else None
        return Noise(layers, self._uniform(updates * batch_size))

    def layer_noise(self, rows: int) -> th.Tensor | None:
        return noise_for_each_row(rows, self.q_net.noise_size, self.device) if self.noisy else None

    def _uniform(self, rows: int) -> th.Tensor | None:
        return th.rand(rows, self.head.n_uniform, device=self.device) if self.head.n_uniform else None

    def play(self, obs: PyTorchObs, layer_noise: th.Tensor | None = None) -> th.Tensor:
        """The playing network's outputs, for ``playing_head`` to read."""
        return self.outputs(self.playing_network, self.prepare(obs), Noise(layer_noise))

    def forward(self, obs: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        """Q-values, of shape (rows, actions)."""
        return self.playing_head.mean(self.play(obs, None if deterministic else self.layer_noise(count_rows(obs))))

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        outputs = self.play(observation, None if deterministic else self.layer_noise(count_rows(observation)))
        return self.preferences(outputs, self.playing_head).argmax(dim=1) + int(self.action_space.start)

    # Devices, threads and modes

    @property
    def device(self) -> th.device:
        return self._anchor.device  # SB3 would search the parameters at every step.

    def is_worth_a_thread(self, rows: int) -> bool:
        """Whether a pass over this many rows is worth handing to another thread. It must not depend on the machine."""
        return rows * self._size >= _SHARED_WORK and devices.is_host(self.device)

    def has_large_operations(self, rows: int) -> bool:
        return rows * self._size >= _LARGE_WORK or self._has_convolutions

    def set_training_mode(self, mode: bool) -> None:
        if self._has_modes and self.q_net.training != mode:
            self.q_net.train(mode)
            self.head.train(mode)

    def train(self, mode: bool = True) -> Self:
        """The copies of the online network are never trained, so they stay in evaluation mode."""
        super().train(mode)
        for frozen in (self.q_net_target, self.q_net_average, *self._head_copies()):
            frozen.eval()
        return self

    # Files

    def architecture(self) -> dict[str, Any]:
        """The arguments that have defaults, resolved, so that a saved model outlives a change of defaults."""
        resolved: dict[str, Any] = {"net_arch": self.net_arch, "layer_norm": self.layer_norm}
        if self.noisy:
            resolved["noisy_sigma"] = self.noisy_sigma
        settings = getattr(self.q_net.features_extractor, "settings", None)
        if settings and self.features_extractor_class is self.default_extractor:
            resolved["features_extractor_kwargs"] = settings
        return resolved

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {
            "lr_schedule": self._dummy_schedule,
            "activation_fn": self.activation_fn,
            "features_extractor_class": self.features_extractor_class,
            "features_extractor_kwargs": self.features_extractor_kwargs,
            "optimizer_class": self.optimizer_class,
            "optimizer_kwargs": self.optimizer_kwargs,
            "dueling": self.dueling,
            "noisy": self.noisy,
            "head": self.head,
            "risk": self.risk,
            "separate_streams": self.separate_streams,
        }
        return super()._get_constructor_parameters() | own | self.architecture()

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        return super().load_state_dict(current_weights(state_dict, self.head_has_parameters), *args, **kwargs)

    def save(self, path: files.File) -> None:
        policy_files.write(path, self._get_constructor_parameters(), self.state_dict())

    @classmethod
    def load(cls, path: files.File, device: th.device | str = "auto") -> Self:
        arguments, weights = policy_files.read(path, cls)
        with generators.restored():
            policy = cls(**arguments)
        policy.load_state_dict(weights)
        return policy.to(get_device(device))
