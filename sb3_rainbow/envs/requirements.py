"""Refusing wrappers under which a model would read its observations wrongly."""

from typing import Any

from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from torch import nn


def require_readable_observations(policy: Any, env: VecEnv) -> None:
    """VecNormalize gives floats, but leaves a binary space as it is, so the spaces do not show the mistake."""
    normaliser = unwrap_vec_normalize(env)
    if normaliser is None or not normaliser.norm_obs or not isinstance(policy, nn.Module):
        return
    for module in policy.modules():
        if getattr(module, "reads_binary_values", False):
            raise ValueError(
                f"{type(module).__name__} reads zeros and ones, which VecNormalize scales: set norm_obs=False."
            )
