"""The policies for images and for Dicts."""

from collections.abc import Sequence
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import Schedule

from sb3_rainbow.networks.extractors import AnySizeCNN, DictExtractor, is_large_image, is_small_board
from sb3_rainbow.policies.base import RainbowPolicy
from sb3_rainbow.policies.defaults import image_defaults

_SHALLOW_NET_ARCH = (128,)


class CnnPolicy(RainbowPolicy):
    """For images and boards of any size and dtype, with their channels first or last.

    Boards up to 12x12 get the shallow CNN, unless ``features_extractor_kwargs`` give a ``features_dim``.
    """

    default_net_arch = (256,)
    default_extractor = AnySizeCNN

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        net_arch: Sequence[int] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if (kwargs.get("features_extractor_class") or self.default_extractor) is AnySizeCNN:
            given = kwargs.get("features_extractor_kwargs") or {}
            suits_shallow = is_small_board(observation_space) and not given.get("features_dim")
            settings = {"shallow": suits_shallow, "normalise": True} | given
            kwargs["features_extractor_kwargs"] = settings
            if net_arch is None and settings["shallow"]:
                net_arch = _SHALLOW_NET_ARCH
        super().__init__(observation_space, action_space, lr_schedule, net_arch, *args, **kwargs)

    @classmethod
    def default_hyperparameters(cls, n_envs: int, observation_space: spaces.Space) -> dict[str, Any]:
        return image_defaults(n_envs, observation_space, is_large_image(observation_space))


class MultiInputPolicy(RainbowPolicy):
    """For Dict observations. If they hold an image, it has CnnPolicy's hyperparameters."""

    default_extractor = DictExtractor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (kwargs.get("features_extractor_class") or self.default_extractor) is DictExtractor:
            kwargs["features_extractor_kwargs"] = {"normalise": True} | (kwargs.get("features_extractor_kwargs") or {})
        super().__init__(*args, **kwargs)

    @classmethod
    def default_hyperparameters(cls, n_envs: int, observation_space: spaces.Space) -> dict[str, Any]:
        parts = observation_space.values() if isinstance(observation_space, spaces.Dict) else []
        images = [part for part in parts if is_image_space(part)]
        if not images:
            return super().default_hyperparameters(n_envs, observation_space)
        return image_defaults(n_envs, observation_space, any(map(is_large_image, images)))
