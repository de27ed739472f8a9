"""Train RainbowDQN through RL Zoo (pip install rl_zoo3).

python examples/rl_zoo/train.py --algo rainbow --env CartPole-v1 --conf-file examples/rl_zoo/rainbow.yml
"""

import rl_zoo3
from rl_zoo3.train import train

from sb3_rainbow import RainbowDQN

rl_zoo3.ALGOS["rainbow"] = RainbowDQN

if __name__ == "__main__":
    train()
