"""Scores with noise on when every learned sigma is multiplied. Give it a variant's folder from a study."""

import sys
from pathlib import Path

import torch as th

from sb3_rainbow import RainbowDQN, evaluate
from sb3_rainbow.experiments.studies.summaries import interquartile_mean, interval_across_seeds


def mean_with_scaled_sigma(path: Path, factor: float) -> float:
    model = RainbowDQN.load(path)
    with th.no_grad():
        for name, parameter in model.policy.playing_network.named_parameters():  # The averaged weights.
            if name.endswith("_sigma"):
                parameter.mul_(factor)
    return evaluate(model).noise_on.mean


print("factor,interquartile_mean,low,high")
for factor in (2, 4, 8):
    means = [mean_with_scaled_sigma(path, factor) for path in sorted(Path(sys.argv[1]).glob("seed-*/model.zip"))]
    print(factor, *(f"{value:.1f}" for value in (interquartile_mean(means), *interval_across_seeds(means))), sep=",")
