"""Networks and a head together, and the ways to pick actions from them."""

from sb3_rainbow.policies.base import RainbowPolicy
from sb3_rainbow.policies.kinds import CnnPolicy, MultiInputPolicy

MlpPolicy = RainbowPolicy

__all__ = ["CnnPolicy", "MlpPolicy", "MultiInputPolicy", "RainbowPolicy"]
