"""Training steps a second on a CUDA card, at 2048 games on 20x20."""

import gymnasium as gym
import torch as th

from benchmarks.learner import loop_rate
from benchmarks.processes import MISSING
from benchmarks.timing import calls_per_second
from sb3_rainbow import RainbowDQN


def _rates(policy: str, device: str, precision: str = "ieee", **options: object) -> dict[str, float]:
    th.backends.cuda.matmul.fp32_precision = precision
    model = RainbowDQN(policy, gym.make_vec("Snake-20x20-v0", 2048), seed=0, device=device, **options)
    steps = loop_rate(model, 3.0) * 2048 / model.gradient_steps

    def updates() -> None:
        model.train(4, model.batch_size)
        th.cuda.synchronize()

    return {"steps_per_second": steps, "updates_per_second": 4 * calls_per_second(updates, 1.5)}


def measure() -> dict[str, object]:
    if not th.cuda.is_available():
        return {"card": MISSING}
    results: dict[str, object] = {"card": th.cuda.get_device_name()}
    for policy in ("SnakePolicy", "CnnPolicy"):
        pacing = {"batch_size": 512, "gradient_steps": 4}
        results |= {
            f"{policy}, the host's CPU": _rates(policy, "cpu", **pacing),
            f"{policy}, cuda_graph=True": _rates(policy, "cuda", cuda_graph=True, **pacing),
            f"{policy}": _rates(policy, "cuda", **pacing),
            f"{policy}, cuda_graph=True, TF32": _rates(policy, "cuda", "tf32", cuda_graph=True, **pacing),
        }
    return results
