"""A head of your own: expectiles of the return (after Rowland et al. 2019, without their imputation), on CartPole.

On the command line, from this folder: snake-rainbow train --env CartPole-v1 --set head=own_head:ExpectileHead
"""

import argparse

import torch as th

from sb3_rainbow import RainbowDQN, evaluate
from sb3_rainbow.heads import Head, Returns


class ExpectileHead(Head):
    """The middle expectile is the mean, and the outer ones show how far the next step can move it."""

    outputs_per_action = 3

    def __init__(self):
        super().__init__()
        self.register_buffer("levels", th.tensor([0.1, 0.5, 0.9]))

    def distribution(self, outputs):
        mean = outputs[..., 1:2]  # Expectiles are not samples of the return, so targets bootstrap from the mean alone.
        return Returns(mean, th.ones_like(mean))

    def loss(self, outputs, targets):
        errors = targets.mean()[:, None] - outputs
        return (th.where(errors > 0, self.levels, 1 - self.levels) * errors**2).sum(dim=1)

    def priorities(self, outputs, targets, losses):
        return losses.sqrt()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30_000)
    model = RainbowDQN("MlpPolicy", "CartPole-v1", head=ExpectileHead, seed=0).learn(parser.parse_args().steps)
    print(f"mean score {evaluate(model, n_games=32).noise_off.mean:.1f}")
