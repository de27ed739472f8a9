"""A target of your own: Munchausen DQN (Vieillard, Pietquin and Geist 2020), on CartPole.

On the command line, from this folder: snake-rainbow train --env CartPole-v1 --set target=munchausen:Munchausen
"""

import argparse

from sb3_rainbow import RainbowDQN, evaluate
from sb3_rainbow.heads import Returns
from sb3_rainbow.targets import Target


class Munchausen(Target):
    """Adds the taken action's log-probability to the reward, and bootstraps from a softmax policy, with its entropy."""

    def __init__(self, temperature=0.03, scale=0.9, floor=-1.0):
        self.temperature, self.scale, self.floor = temperature, scale, floor

    def log_policy(self, head, outputs):
        return (head.mean(outputs) / self.temperature).log_softmax(dim=1)

    def __call__(self, batch, networks):
        head, next_outputs = networks.head, networks.target(batch.next_inputs)
        taken = self.log_policy(head, networks.target(batch.inputs)).gather(1, batch.actions[:, None])
        rewards = batch.rewards + self.scale * (self.temperature * taken).clamp(self.floor, 0)

        # A mixture of every action's distribution, which any head can learn from.
        log_policy = self.log_policy(head, next_outputs)[:, :, None]
        values, probabilities = head.distribution(next_outputs)
        soft_values = (values - self.temperature * log_policy).flatten(1)
        return Returns(rewards + batch.discounts * soft_values, (log_policy.exp() * probabilities).flatten(1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30_000)
    model = RainbowDQN("MlpPolicy", "CartPole-v1", target=Munchausen(), seed=0).learn(parser.parse_args().steps)
    print(f"mean score {evaluate(model, n_games=32).noise_off.mean:.1f}")
