"""Train or tune RainbowDQN through RL Zoo (pip install rl_zoo3).

python examples/rl_zoo/train.py --algo rainbow --env CartPole-v1 --conf-file examples/rl_zoo/rainbow.yml
Add -optimize --n-trials 50 to tune, on the search space in sampler.py.
"""

from contextlib import suppress

import rl_zoo3
from algorithm import ZooRainbowDQN
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from rl_zoo3.train import train
from sampler import convert_rainbow_params, sample_rainbow_params

with suppress(ImportError):  # It is optional, and importing it registers nothing.
    import minatar.gym

    minatar.gym.register_envs()

rl_zoo3.ALGOS["rainbow"] = ZooRainbowDQN
HYPERPARAMS_SAMPLER["rainbow"] = sample_rainbow_params
HYPERPARAMS_CONVERTER["rainbow"] = convert_rainbow_params

if __name__ == "__main__":
    train()
