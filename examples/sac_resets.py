"""Primacy bias with SB3's SAC on Pendulum: heavy training on the first 100 transitions, with and without resets."""

import argparse

from stable_baselines3 import SAC

from sb3_rainbow import PeriodicResetCallback, evaluate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=9000)
parser.add_argument("--priming", type=int, default=10_000, help="gradient steps on the first 100 transitions")
parser.add_argument("--seed", type=int, default=1000)
parser.add_argument("--only", choices=["unprimed", "primed", "reset"], help="train one of the three agents")
options = parser.parse_args()

for name in [options.only] if options.only else ["unprimed", "primed", "reset"]:
    network = {"net_arch": [64, 64]}
    model = SAC("MlpPolicy", "Pendulum-v1", 1e-3, batch_size=64, policy_kwargs=network, seed=options.seed).learn(100)
    if name != "unprimed":
        model.train(options.priming, model.batch_size)
    resets = PeriodicResetCallback(options.steps // 4, max_resets=1) if name == "reset" else None
    model.learn(options.steps, resets, reset_num_timesteps=False)
    print(f"{name}: mean score {evaluate(model, 'Pendulum-v1', n_games=32).noise_off.mean:.1f}")
