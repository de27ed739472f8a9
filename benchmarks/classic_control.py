"""RainbowDQN's defaults on CartPole and Acrobot: three training seeds, each evaluated on 100 games."""

import gymnasium as gym
import torch as th

from sb3_rainbow import RainbowDQN, evaluate

TASKS = (("CartPole-v1", 1, 60_000), ("Acrobot-v1", 1, 60_000), ("CartPole-v1", 256, 500_000))


def measure() -> dict[str, object]:
    threads, results = th.get_num_threads(), {}
    th.set_num_threads(1)
    for env_id, envs, steps in TASKS:
        for seed in range(3):
            model = RainbowDQN("MlpPolicy", gym.make_vec(env_id, envs) if envs > 1 else env_id, seed=seed, device="cpu")
            result = evaluate(model.learn(steps), n_games=100)
            results[f"{env_id}, {envs} envs, {steps} steps, seed {seed}"] = result.noise_off.mean, result.noise_on.mean
    th.set_num_threads(threads)
    return results
