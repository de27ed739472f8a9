"""From an env's observations to a network's input."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_rainbow.common.spaces import FlatTuple


def one_hot(numbers: th.Tensor, count: int) -> th.Tensor:
    """Floats of shape (rows, count). Unlike ``F.one_hot``, it never reads the numbers back to the host."""
    zeros = th.zeros(numbers.shape[0], count, device=numbers.device)
    return zeros.scatter_(1, numbers.unsqueeze(1), 1.0)


class Inputs:
    """SB3's preprocessing, worked out once, and right for spaces of any shape and ``start``."""

    def __init__(self, space: spaces.Space, normalize_images: bool) -> None:
        self._space = space
        self._is_image = is_image_space(space)
        self._is_scaled = self._is_image and normalize_images
        self._parts: dict[str, Inputs] = {}
        self._ranges: list[tuple[int, int]] = []  # The start and count of each discrete value.
        if isinstance(space, spaces.Dict):
            self._parts = {key: Inputs(part, normalize_images) for key, part in space.items()}
        elif isinstance(space, spaces.Discrete):
            self._ranges = [(int(space.start), int(space.n))]
        elif isinstance(space, spaces.MultiDiscrete):
            self._ranges = list(zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True))

    def as_batch(self, observation: Any) -> tuple[Any, bool]:
        """As arrays with a row for each game, and whether it had those rows already."""
        if self._parts:
            return self._dict_as_batch(observation)
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError("Got the (observation, info) pair of Gymnasium's reset(): pass the observation alone.")
        if isinstance(observation, tuple) and isinstance(self._space, FlatTuple):
            observation = self._space.flatten(observation)
        values = np.asarray(observation)
        shape = self._space.shape
        has_channels_last = self._is_image and values.ndim >= 3 and values.shape[-3:] != shape
        if has_channels_last:
            values = np.moveaxis(values, -1, -3)
        if values.shape == shape:
            return values[None], False
        if values.shape[1:] != shape:
            raise ValueError(f"Got an observation of shape {values.shape}, but expected {shape} or a batch of those.")
        return values, True

    def _dict_as_batch(self, observation: Any) -> tuple[dict[str, Any], bool]:
        if not isinstance(observation, dict) or self._parts.keys() - observation.keys():
            raise ValueError(f"An observation must be a dict with the keys {list(self._parts)}.")
        batch = {}
        is_batch = False
        for key, part in self._parts.items():
            batch[key], has_rows = part.as_batch(observation[key])
            is_batch |= has_rows
        return batch, is_batch

    def encoded(self, batch: Any) -> Any:
        """Floats: one-hot for discrete values, and from 0 to 1 for images."""
        if self._parts:
            return {key: part.encoded(batch[key]) for key, part in self._parts.items()}
        if self._ranges:
            numbers = batch.long().reshape(-1, len(self._ranges))
            codes = [one_hot(numbers[:, place] - start, count) for place, (start, count) in enumerate(self._ranges)]
            return th.cat(codes, dim=1)
        if self._is_scaled:
            return batch / 255
        return batch.float() if self._space.shape else batch.float().reshape(-1, 1)
