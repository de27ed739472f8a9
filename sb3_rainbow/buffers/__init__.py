"""Replay: uniform and prioritised, with n-step returns and compact observations."""

from sb3_rainbow.buffers.prioritized import PrioritizedReplayBuffer
from sb3_rainbow.buffers.uniform import CompactReplayBuffer, ReplaySamples

__all__ = ["CompactReplayBuffer", "PrioritizedReplayBuffer", "ReplaySamples"]
