"""The policies for images and for Dicts."""

from typing import Any

from gymnasium import spaces

from sb3_rainbow.networks.extractors import AnySizeCNN, DictExtractor, is_large_image
from sb3_rainbow.policies.base import RainbowPolicy


class CnnPolicy(RainbowPolicy):
    """For images and boards of any size and dtype, with their channels first or last."""

    default_net_arch = (256,)
    default_extractor = AnySizeCNN

    @classmethod
    def default_hyperparameters(cls, n_envs: int, observation_space: spaces.Space) -> dict[str, Any]:
        defaults = super().default_hyperparameters(n_envs, observation_space)
        if not is_large_image(observation_space):
            return defaults | {"learning_rate": 5e-4, "batch_size": defaults["batch_size"] // 2}
        # Atari-sized: near the data-efficient Rainbow of van Hasselt et al. 2019.
        return defaults | {
            "learning_rate": 1e-4,
            "batch_size": defaults["batch_size"] // 4,
            "target_update_gradient_steps": 2000,
        }

    @classmethod
    def current_arguments(cls, arguments: dict[str, Any], version: int) -> dict[str, Any]:
        if version > 1 or arguments.get("features_extractor_class") not in (None, AnySizeCNN):
            return arguments
        as_it_read = {"channels": "first", "scale": 1.0} | (arguments.get("features_extractor_kwargs") or {})
        return arguments | {"features_extractor_kwargs": as_it_read}


class MultiInputPolicy(RainbowPolicy):
    """For Dict observations."""

    default_extractor = DictExtractor
