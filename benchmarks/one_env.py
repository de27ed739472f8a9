"""Steps a second on one env and one core, beside plain DQNs."""

import psutil
import torch as th
from stable_baselines3 import DQN

from benchmarks.learning import on_one_env
from benchmarks.processes import peer
from benchmarks.timing import in_turns
from sb3_rainbow import RainbowDQN

PARTS_OFF = dict.fromkeys(("double", "dueling", "noisy", "distributional", "prioritized"), False) | {"n_steps": 1}
OURS = {"planned_timesteps": 10**7, "device": "cpu"}


def measure() -> dict[str, object]:
    results, process = {}, psutil.Process()
    th.set_num_threads(1)
    process.cpu_affinity(process.cpu_affinity()[:1])  # JAX has no setting that holds it to one thread.
    for env_id in ("CartPole-v1", "Acrobot-v1"):
        with peer("sbx", "sbx_loop", env_id) as sbx:
            timers = {
                "RainbowDQN": on_one_env(RainbowDQN, env_id, **OURS),
                "RainbowDQN, parts off": on_one_env(RainbowDQN, env_id, **OURS, **PARTS_OFF),
                # Past its first tenth, a run explores at the final rate, and so asks the network.
                "SB3 DQN": on_one_env(DQN, env_id, exploration_initial_eps=0.05, device="cpu"),
                "SBX DQN": sbx,
            }
            results[env_id] = in_turns(timers, 0.1, 9)
    return results
