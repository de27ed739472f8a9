"""RainbowDQN as RL Zoo expects an algorithm to behave."""

from sb3_rainbow import RainbowDQN


class ZooRainbowDQN(RainbowDQN):
    """Reports divergence as a ValueError, on which RL Zoo prunes the trial. A FloatingPointError ends its study."""

    def learn(self, *args, **kwargs):
        try:
            return super().learn(*args, **kwargs)
        except FloatingPointError as error:
            raise ValueError(str(error)) from error
