"""Rainbow's policy: an online and a target network, and the head that gives their outputs a meaning."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import cloudpickle
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.common.utils import get_device
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

from sb3_rainbow.buffers.codecs import codec_for
from sb3_rainbow.common import checks, files, generators, old_names
from sb3_rainbow.common.descent import forget_optimizer_state, make_optimizer
from sb3_rainbow.common.threads import side_by_side
from sb3_rainbow.heads import CategoricalHead, Evidence, Head, ScalarHead
from sb3_rainbow.networks import FlatExtractor, Noise, QNetwork
from sb3_rainbow.policies.inputs import Inputs
from sb3_rainbow.policies.risk import Risk

_MAX_DEFAULT_BUFFER_BYTES = 2 * 2**30
# In rows times parameters: from where a second thread pays for itself, and from where threads within an operation do.
_SHARED_WORK, _LARGE_WORK = 16_000_000, 500_000_000


def pacing(updates_per_step: float) -> dict[str, int]:
    """The shortest round that comes within 5% of this many updates a vector step."""
    rounds = ((steps, steps * updates_per_step) for steps in itertools.count(1))
    steps, updates = next(each for each in rounds if abs(round(each[1]) - each[1]) <= 0.05 * each[1])
    return {"train_freq": steps, "gradient_steps": round(updates)}


def default_buffer_size(least: int, n_envs: int, observation_space: spaces.Space) -> int:
    """A thousand steps of each env, and at least ``least`` transitions, as far as memory allows."""
    affordable = _MAX_DEFAULT_BUFFER_BYTES // codec_for(observation_space).nbytes
    return max(min(max(least, 1000 * n_envs), 2_000_000, affordable), 16 * n_envs)


class RainbowPolicy(BasePolicy):
    """The policy for flat observations, and the base of the others.

    ``dueling``, ``noisy``, ``head`` and ``risk`` come from the algorithm.

    :param net_arch: the hidden layers' widths
    :param layer_norm: normalise the first hidden layer
    :param noisy_sigma: the noisy layers' initial sigma, before division by the square root of the fan-in
    :param separate_streams: give each dueling stream a last hidden layer of its own, as Wang et al. do
    """

    action_space: spaces.Discrete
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
        self.activation_fn, self.layer_norm = activation_fn, checks.switch("layer_norm", layer_norm)
        sigma = self.default_noisy_sigma if noisy_sigma is None else noisy_sigma
        self.noisy_sigma = checks.number("noisy_sigma", sigma, 0)
        self.separate_streams = checks.switch("separate_streams", separate_streams)
        if separate_streams and not self.net_arch:
            raise ValueError("separate_streams needs a hidden layer, and net_arch is empty.")
        self.dueling, self.noisy, self.risk = dueling, noisy, risk
        self.head = CategoricalHead() if head is None else head
        self._inputs = Inputs(observation_space, normalize_images)

        self.q_net = self.make_q_net()
        self.add_initial_bias()
        self.q_net_target = self.frozen_copy()
        self._size = sum(parameter.numel() for parameter in self.q_net.parameters())
        self._has_convolutions = any(isinstance(module, nn.Conv2d) for module in self.q_net.modules())
        self._has_modes = not self.q_net.ignores_mode()
        trained = [*self.q_net.parameters(), *self.head.parameters()]
        self.optimizer = make_optimizer(optimizer_class, trained, float(lr_schedule(1)), self.optimizer_kwargs)

    @classmethod
    def default_hyperparameters(cls, n_envs: int, observation_space: spaces.Space) -> dict[str, Any]:
        """What :class:`~sb3_rainbow.RainbowDQN` uses for arguments left at None. The rate is its schedule's peak."""
        # Up to 64 envs, each transition is replayed as often as with one. More envs are a sign that data is cheap.
        updates_per_step = n_envs / 2 if n_envs <= 64 else max(8, 2048 // n_envs)
        return pacing(updates_per_step) | {
            "learning_rate": 1e-3,
            "buffer_size": default_buffer_size(100_000, n_envs, observation_space),
            "learning_starts": max(1000, 10 * n_envs),
            "batch_size": 128 if n_envs <= 64 else 256 if n_envs < 1024 else 512,
            "gamma": 0.99,
            "n_steps": 3,
            "target_update_gradient_steps": 50,
            "alpha": 0.5,
            "exploration_final_eps": 0.05,
        }

    def make_q_net(self) -> QNetwork:
        return self.q_net_over(self.make_features_extractor(), int(self.action_space.n))

    def q_net_over(self, body: BaseFeaturesExtractor, n_actions: int) -> QNetwork:
        layers = self.net_arch, self.activation_fn, self.layer_norm
        sigma = self.noisy_sigma if self.noisy else None
        outputs = n_actions, self.head.outputs_per_action
        return QNetwork(body, *layers, *outputs, self.dueling, sigma, self.separate_streams)

    def frozen_copy(self) -> QNetwork:
        """A network with the online one's weights, and no tensor in common with it."""
        with generators.restored():
            network = self.make_q_net()
        own = {id(tensor) for tensor in (*self.q_net.parameters(), *self.q_net.buffers())}
        if any(id(tensor) in own for tensor in (*network.parameters(), *network.buffers())):
            network = copy.deepcopy(network)  # The body was handed a module, and both networks hold it.
        network.to(self.q_net.output_layer.weight.device).load_state_dict(self.q_net.state_dict())
        return network.requires_grad_(False).eval()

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
        return [self.q_net.output_layer, self.q_net_target.output_layer]

    def _after_rewriting(self, was_rewritten: bool) -> bool:
        if was_rewritten:  # Adam's running averages belong to the old outputs, and would hold the new ones back.
            forget_optimizer_state(self.optimizer, self.q_net.output_layer.parameters())
        return was_rewritten

    def prepare(self, obs: PyTorchObs) -> Any:
        """The networks' input. It has no parameters, so both networks can share one result."""
        return self._inputs.encoded(obs)

    def outputs(self, network: QNetwork, inputs: Any, noise: Noise | None = None) -> th.Tensor:
        """Shape (batch, actions, outputs per action), for inputs from :meth:`prepare`."""
        return network(inputs, noise)

    def preferences(self, outputs: th.Tensor) -> th.Tensor:
        """What actions are ranked by: their Q-values, unless there is a ``risk``. Shape (batch, actions)."""
        return self.head.mean(outputs) if self.risk is None else self.risk(self.head.distribution(outputs))

    def forward(self, obs: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        """Q-values, of shape (batch, actions)."""
        return self.head.mean(self.outputs(self.q_net, self.prepare(obs), self._acting_noise(deterministic)))

    def rank_actions(self, obs: PyTorchObs, deterministic: bool) -> th.Tensor:
        """:meth:`preferences` for observations, on the mean weights or with each row's own noise."""

        def rank(part: PyTorchObs, noise: Noise | None) -> th.Tensor:
            with th.inference_mode():
                return self.preferences(self.outputs(self.q_net, self.prepare(part), noise))

        rows, noise = len(obs if isinstance(obs, th.Tensor) else tree_leaves(obs)[0]), self._acting_noise(deterministic)
        if not self.is_worth_sharing(rows // 2):
            return rank(obs, noise)
        first, second = (tree_map(lambda each, half=half: each.chunk(2)[half], obs) for half in range(2))
        second_noise = self._acting_noise(deterministic)
        return th.cat(side_by_side(lambda: rank(first, noise), lambda: rank(second, second_noise)))

    def _acting_noise(self, deterministic: bool) -> Noise | None:
        return Noise(groups=None) if self.noisy and not deterministic else None

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        return self.rank_actions(observation, deterministic).argmax(dim=1) + int(self.action_space.start)

    def is_worth_sharing(self, rows: int) -> bool:
        """Whether a pass over this many rows is worth handing to another thread. It must not depend on the machine."""
        return rows * self._size >= _SHARED_WORK and self.device.type == "cpu"

    def has_large_operations(self, rows: int) -> bool:
        return rows * self._size >= _LARGE_WORK or self._has_convolutions

    def accepts(self, observation_space: spaces.Space) -> bool:
        """Whether it can play an env with these observations."""
        return observation_space == self.observation_space

    def obs_to_tensor(self, observation: Any) -> tuple[PyTorchObs, bool]:
        return self._inputs.as_batch(observation, self.device)

    @property
    def device(self) -> th.device:
        return self.q_net.mixture.device  # SB3 would search the parameters at every step.

    def set_training_mode(self, mode: bool) -> None:
        if self._has_modes:
            self.q_net.train(mode)
            self.head.train(mode)

    def architecture(self) -> dict[str, Any]:
        """The arguments that have defaults, resolved, so that a saved model outlives a change of defaults."""
        resolved: dict[str, Any] = {name: getattr(self, name) for name in ("net_arch", "layer_norm", "noisy_sigma")}
        if self.features_extractor_class is self.default_extractor:
            settings = getattr(self.q_net.features_extractor, "settings", None)
            resolved |= {"features_extractor_kwargs": settings} if settings else {}
        return resolved

    @classmethod
    def current_arguments(cls, arguments: dict[str, Any], version: int) -> dict[str, Any]:
        """Arguments saved in an earlier format, with whatever keeps their meaning today."""
        return arguments

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = ("activation_fn", "features_extractor_class", "features_extractor_kwargs", "dueling", "noisy", "risk")
        own += ("optimizer_class", "optimizer_kwargs", "head", "separate_streams")  # type: ignore[assignment]
        arguments = super()._get_constructor_parameters() | {name: getattr(self, name) for name in own}
        return arguments | self.architecture() | {"lr_schedule": self._dummy_schedule}

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        return super().load_state_dict(old_names.current_weights(state_dict), *args, **kwargs)

    def save(self, path: files.File) -> None:
        saved = {"state_dict": self.state_dict(), "data": self._get_constructor_parameters()}
        with files.writing(path, "policy") as file:
            th.save(saved | {"format_version": files.FORMAT_VERSION}, file, pickle_module=cloudpickle)

    @classmethod
    def load(cls, path: files.File, device: th.device | str = "auto") -> Self:
        with files.reading(path, "policy") as file, files.naming_damage(path, "a policy"):
            saved = old_names.load_tensors(file.read())
            arguments, version = saved["data"], saved.get("format_version", 1)
        files.check_format_version(version, str(path))
        if version == 1:
            is_categorical, atoms = arguments.pop("distributional"), arguments.pop("n_atoms")
            arguments["head"] = CategoricalHead(atoms) if is_categorical else ScalarHead()
        with generators.restored():
            policy = cls(**cls.current_arguments(arguments, version))
        policy.load_state_dict(saved["state_dict"])
        return policy.to(get_device(device))
