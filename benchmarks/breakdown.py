"""Where the wall time of the README's two lines goes, once the snakes have grown."""

import time
from collections import Counter
from typing import Any

import gymnasium as gym
import torch as th

from sb3_rainbow import RainbowDQN

_WARM_UP_STEPS, _TIMED_STEPS = 1_500_000, 500_000


class _Stopwatch:
    """Charges each moment to the innermost watched call."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._open = ["SB3's loop and logging"]
        self._since = time.perf_counter()

    def charge(self) -> None:
        now = time.perf_counter()
        self.seconds[self._open[-1]] += now - self._since
        self._since = now

    def watch(self, owner: Any, method: str, label: str) -> None:
        original = getattr(owner, method)

        def timed(*args: Any, **kwargs: Any) -> Any:
            self.charge()
            self._open.append(label)
            result = original(*args, **kwargs)
            self.charge()
            self._open.pop()
            return result

        setattr(owner, method, timed)


def measure() -> dict[str, object]:
    env = gym.make_vec("Snake-20x20-v0", 2048)
    model = RainbowDQN("SnakePolicy", env, seed=0, device="cpu", planned_timesteps=8_000_000).learn(_WARM_UP_STEPS)

    def steps_per_second() -> float:
        started, before = time.perf_counter(), model.num_timesteps
        model.learn(_TIMED_STEPS, reset_num_timesteps=False)
        return (model.num_timesteps - before) / (time.perf_counter() - started)

    threads = th.get_num_threads()
    th.set_num_threads(1)
    speeds = {"one torch thread": steps_per_second()}
    th.set_num_threads(threads)
    speeds["all threads"] = steps_per_second()

    stopwatch = _Stopwatch()
    for owner, method, label in (
        (model, "_update", "network: updates"),
        (model, "_update_target", "network: updates"),
        (model.policy, "_predict", "network: acting"),
        (model.policy, "prepare", "cutting the view"),
        (model, "_store_transition", "replay"),
        (model.replay_buffer, "sample", "replay"),
        (model.replay_buffer, "update_priorities", "replay"),
        (model.env, "step", "adapter"),
        (env, "step", "env"),
        (env, "reset", "env"),
    ):
        stopwatch.watch(owner, method, label)
    steps_per_second()
    stopwatch.charge()
    shares = {label: seconds / stopwatch.seconds.total() for label, seconds in stopwatch.seconds.most_common()}
    return {"steps_per_second": speeds, "share_of_wall_time": shares}
