"""From an env's observations to a network's input."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch.nn import functional as F

from sb3_rainbow.buffers.codecs import ArrayCodec


class Inputs:
    """SB3's preprocessing, worked out once, and right for spaces of any shape and ``start``."""

    def __init__(self, space: spaces.Space, normalize_images: bool) -> None:
        self._space, self._is_image = space, is_image_space(space)
        self._is_scaled = self._is_image and normalize_images
        if isinstance(space, spaces.Dict):
            self._parts = {key: Inputs(part, normalize_images) for key, part in space.items()}
        else:
            self._parts, self._codec = {}, ArrayCodec(space)

    def as_batch(self, observation: Any, device: th.device) -> tuple[Any, bool]:
        """As tensors with a row for each game, and whether it had those rows already."""
        if self._parts:
            if not isinstance(observation, dict) or self._parts.keys() - observation.keys():
                raise ValueError(f"An observation must be a dict with the keys {list(self._parts)}.")
            parts = {key: part.as_batch(observation[key], device) for key, part in self._parts.items()}
            return {key: tensor for key, (tensor, _) in parts.items()}, any(rows for _, rows in parts.values())
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError("Got the (observation, info) pair of Gymnasium's reset(): pass the observation alone.")
        values, shape = np.asarray(observation), self._space.shape
        if self._is_image and values.ndim >= 3 and values.shape[-3:] != shape:
            values = np.moveaxis(values, -1, -3)
        is_batch = values.shape != shape
        if is_batch and values.shape[1:] != shape:
            raise ValueError(f"Got an observation of shape {values.shape}, but expected {shape} or a batch of those.")
        values = values if is_batch else values[None]
        if not values.flags.carray or values.dtype == np.float64:  # torch wants it writable, and MPS has no float64.
            values = np.array(values, np.float32 if values.dtype == np.float64 else None, order="C")
        if self._codec.binary and device.type != "cpu":  # A batch of boards is megabytes, so it travels packed.
            return self._codec.to_torch(self._codec.encode(values, len(values)), device), is_batch
        return th.from_numpy(values).to(device), is_batch

    def encoded(self, batch: Any) -> Any:
        """Floats: one-hot for discrete values, and from 0 to 1 for images."""
        space = self._space
        if self._parts:
            return {key: part.encoded(batch[key]) for key, part in self._parts.items()}
        if isinstance(space, spaces.Discrete):
            return F.one_hot(batch.long().reshape(-1) - int(space.start), int(space.n)).float()
        if isinstance(space, spaces.MultiDiscrete):
            columns = batch.long().reshape(-1, space.nvec.size).unbind(1)
            ranges = zip(columns, space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
            return th.cat([F.one_hot(column - start, count) for column, start, count in ranges], dim=1).float()
        if self._is_scaled:
            return batch / 255
        return batch.float() if space.shape else batch.float().reshape(-1, 1)
