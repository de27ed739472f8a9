"""SnakePolicy: a small network over a head-centred view of snake_gym's "board" or "planes"."""

import functools
import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_rainbow.buffers.codecs import is_binary
from sb3_rainbow.common import checks, devices
from sb3_rainbow.networks import NO_NOISE, FlatExtractor, Noise, QNetwork
from sb3_rainbow.policies import RainbowPolicy
from sb3_rainbow.policies.exploration import Softmax
from sb3_rainbow.policies.inputs import Inputs, one_hot
from sb3_rainbow.policies.risk import CappedEntropic
from sb3_rainbow.snake.torch_view import TorchView
from sb3_rainbow.snake.view import BOARD_PLANES, HEADING_FEATURES, ViewLayout, view_on_cpu
from snake_gym.constants import MAX_SIDE, MIN_SIDE

_MAX_BLOCKS = 13


def _is_board_shape(shape: tuple[int, ...]) -> bool:
    if len(shape) != 3:
        return False
    planes, *sides = shape
    return planes in (5, BOARD_PLANES) and all(MIN_SIDE <= side <= MAX_SIDE for side in sides)


def _board_shape(space: spaces.Space) -> tuple[int, ...]:
    shape = space.shape or ()
    if not (_is_board_shape(shape) and is_binary(space)):
        raise ValueError(
            f"SnakePolicy reads snake_gym's 'board' or 'planes' observation, not {space}: "
            "use MlpPolicy, CnnPolicy or MultiInputPolicy for anything else."
        )
    return shape


@functools.cache
def _inputs_for(shape: tuple[int, ...]) -> Inputs:
    return Inputs(spaces.Box(0, 1, shape, np.uint8), normalize_images=False)


class SnakeExtractor(BaseFeaturesExtractor):
    """The view that :class:`~sb3_rainbow.snake.view.ViewLayout` describes, for any SB3 algorithm.

    :param radius: how far the full-resolution window reaches from the head; 5, or 3 with ``any_size``
    :param link_radius: how far the body's direction is shown, or -1 for not at all; 2, or 3 with ``any_size``
    :param pooled: add the whole body at a coarse scale; on, unless ``any_size``
    :param parity: add whether the distances to the walls are odd
    :param any_size: give the view one shape and one meaning on boards of every size
    """

    reads_binary_values = True

    def __init__(
        self,
        observation_space: spaces.Space,
        radius: int | None = None,
        link_radius: int | None = None,
        pooled: bool | None = None,
        parity: bool = True,
        any_size: bool = False,
    ) -> None:
        planes, height, width = _board_shape(observation_space)
        any_size = checks.switch("any_size", any_size)
        parity = checks.switch("parity", parity)
        usual_radius, usual_link_radius = (3, 3) if any_size else (5, 2)
        radius = checks.whole_number("radius", usual_radius if radius is None else radius, 1)
        link_radius = checks.whole_number("link_radius", usual_link_radius if link_radius is None else link_radius, -1)
        pooled = checks.switch("pooled", not any_size if pooled is None else pooled)
        if pooled and any_size:
            raise ValueError("The pooled body has the board's size, so pooled=True needs any_size=False.")
        span = 2 * max(height, width) - 1
        pool = max(3, math.ceil(span / _MAX_BLOCKS) | 1)  # Odd, so that the head is in a block's middle.
        blocks = math.ceil(span / pool) | 1 if pooled else 0
        links = link_radius if planes == BOARD_PLANES else -1
        layout = ViewLayout(height, width, radius, links, pool, blocks, parity, any_size)
        super().__init__(observation_space, layout.size + HEADING_FEATURES)
        self.settings = {
            "radius": radius,
            "link_radius": link_radius,
            "pooled": pooled,
            "parity": parity,
            "any_size": any_size,
        }
        self.layout = layout
        self._shape = planes, height, width
        self.torch_view = TorchView(layout)

    def reads(self, shape: tuple[int, ...]) -> bool:
        """Whether it can read a board of this shape."""
        if self.layout.any_size:
            return _is_board_shape(shape) and shape[0] == self._shape[0]
        return shape == self._shape

    def require_readable(self, shape: tuple[int, ...]) -> None:
        if not self.reads(shape):
            wanted = f"{self._shape[0]} planes of any size" if self.layout.any_size else f"{self._shape} alone"
            raise ValueError(f"Got boards of shape {shape}, but this view reads {wanted}.")

    def cut(self, observations: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The view without the heading, and the heading as a direction."""
        if th.jit.is_tracing() or th.compiler.is_compiling():  # A record cannot see into numba.
            return self.torch_view(observations)
        layout = self.layout
        shape = tuple(observations.shape[1:])
        if shape != self._shape:
            self.require_readable(shape)  # The kernel checks no bounds.
            layout = layout._replace(height=shape[1], width=shape[2])
        if devices.is_host(observations.device):
            return view_on_cpu(layout, observations)
        return self.torch_view(observations, layout)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        view, headings = self.cut(observations)
        return th.cat([view, one_hot(headings, HEADING_FEATURES)], dim=1)


class SnakePolicy(RainbowPolicy):
    """Values left, straight and right from a view with the heading up. Absolute actions turn with it.

    ``features_extractor_kwargs`` sets the view's parts, and ``any_size`` is on by default. With a
    ``features_extractor_class`` of your own, those are its arguments:
    it becomes the network's body, and reads the view as a flat Box.

    :param view_kwargs: the view's parts, beside such a body
    """

    default_net_arch = (128, 128)
    default_noisy_sigma = 0.05
    default_extractor = SnakeExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        *args: Any,
        view_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        _board_shape(observation_space)
        if action_space not in (spaces.Discrete(3), spaces.Discrete(4)):
            raise ValueError(f"SnakePolicy plays Snake's 3 or 4 actions, not {action_space}: use CnnPolicy.")
        self._view_kwargs = view_kwargs or {}
        self._has_relative_actions = action_space == spaces.Discrete(3)
        super().__init__(observation_space, action_space, *args, **kwargs)

    @classmethod
    def default_hyperparameters(cls, n_envs: int, observation_space: spaces.Space) -> dict[str, Any]:
        _, height, width = _board_shape(observation_space)
        updates_per_step = math.sqrt(n_envs / 128)
        # So many games mean a long run, which can afford the slower start of a steadier rate and a longer horizon.
        is_long_run = n_envs >= 1024
        # A longer horizon makes a death cost more, but until the agent learns to eat, circling looks as good.
        horizon = height * width / (0.4 if is_long_run else 1.2)
        return super().default_hyperparameters(n_envs, observation_space) | {
            "learning_rate": 5e-4 if is_long_run else 1e-3,
            "train_freq": max(1, round(1 / updates_per_step)),
            "gradient_steps": max(1, round(updates_per_step)),
            "gamma": min(0.999, round(1 - 1 / horizon, 4)),
            "head": "centred",  # C51's atoms are far coarser than the cost of a wasted step.
            "n_steps": 16,
            "cut_n_steps": False,  # Its softmax explores among near ties, which cost little.
            "target_update_gradient_steps": 20,
            "alpha": 0.2,
            "risk": CappedEntropic(scale=1),  # By the mean, discounting favours fast and reckless play.
            "exploration": Softmax(0.02, spread=4),
            "exploration_final_eps": 0.001,  # A random move often kills, and games last thousands of moves.
        }

    @property
    def _has_own_body(self) -> bool:
        return not issubclass(self.features_extractor_class, SnakeExtractor)

    def _make_view(self) -> SnakeExtractor:
        kind: Any = SnakeExtractor if self._has_own_body else self.features_extractor_class
        settings = self._view_kwargs if self._has_own_body else self.features_extractor_kwargs | self._view_kwargs
        if kind is SnakeExtractor:  # A subclass has defaults of its own.
            settings = {"any_size": True} | settings
        return kind(self.observation_space, **settings)

    def make_q_net(self) -> QNetwork:
        # The view has no parameters, so it stays outside the networks and is cut once for both.
        if not hasattr(self, "view"):
            self.view = self._make_view()
        if list(self.view.parameters()):
            raise ValueError("The view cannot have parameters: put them in a body that is not a SnakeExtractor.")
        inputs = spaces.Box(-1, 1, (self.view.features_dim - HEADING_FEATURES,))
        body: BaseFeaturesExtractor = FlatExtractor(inputs)
        if self._has_own_body:
            body = self.features_extractor_class(inputs, **self.features_extractor_kwargs)
        return self.q_net_over(body, n_actions=3)

    def accepts(self, observation_space: spaces.Space) -> bool:
        return self.view.reads(observation_space.shape or ()) and is_binary(observation_space)

    def as_batch(self, observation: Any) -> tuple[Any, bool]:
        shape = getattr(observation, "shape", ())[-3:]
        if len(shape) < 3 or shape == self.observation_space.shape:
            return super().as_batch(observation)
        self.view.require_readable(shape)
        return _inputs_for(shape).as_batch(observation)

    def prepare(self, obs: Any) -> tuple[th.Tensor, th.Tensor]:
        if type(self.view).forward is SnakeExtractor.forward:
            return self.view.cut(obs)
        features = self.view(obs)
        return features[:, :-HEADING_FEATURES], features[:, -HEADING_FEATURES:].argmax(dim=1)

    def outputs(self, network: QNetwork, inputs: Any, noise: Noise = NO_NOISE) -> th.Tensor:
        # The network never sees the heading, so what it learns facing one way holds for all four.
        view, headings = inputs
        turns = network(view, noise)
        if self._has_relative_actions:
            return turns
        turn = (th.arange(4, device=view.device) - headings[:, None] + 5) % 4
        turn = th.where(turn == 3, 1, turn)  # Reversing goes straight on.
        return turns.gather(1, turn.unsqueeze(2).expand(-1, -1, turns.shape[2]))

    def architecture(self) -> dict[str, Any]:
        if self._has_own_body:
            return super().architecture() | {"view_kwargs": self.view.settings}
        is_plain = self.features_extractor_class is SnakeExtractor  # A subclass may take other arguments.
        return super().architecture() | ({"features_extractor_kwargs": self.view.settings} if is_plain else {})
