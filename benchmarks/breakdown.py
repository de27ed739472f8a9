"""The README's lines, once the snakes have grown: their speed, its limit, and where the time goes on one thread."""

import subprocess
import sys
import time
from collections import Counter
from typing import Any

import gymnasium as gym
import psutil
import torch as th
from torch import nn

from benchmarks.learning import loop_timer
from benchmarks.timing import Timer, in_turns, timer
from sb3_rainbow import RainbowDQN

_GAMES, _WARM_UP_STEPS = 2048, 2_100_000  # Past the buffer's first lap, which also pays for fresh memory.


class _Stopwatch:
    """Charges each moment to the innermost watched call."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._open = ["the loop and logging"]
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


def bare_products(model: RainbowDQN) -> Timer:
    """One vector step's matrix products and nothing else, in transitions a second."""
    network, products = model.policy.q_net, []
    layers = [layer for layer in network.layers if isinstance(layer, nn.Linear)]
    for layer in layers:
        inputs, outputs, batch = layer.in_features, layer.out_features, model.batch_size
        products += [(model.n_envs, inputs, outputs)] * (1 + hasattr(layer, "weight_sigma"))
        backward = [(outputs, batch, inputs)] + [(batch, outputs, inputs)] * (layer is not layers[0])
        products += ([(batch, inputs, outputs)] * 3 + backward) * model.gradient_steps
    operands = {each: (th.rand(each[:2]), th.rand(each[2], each[1]), th.rand(each[2])) for each in products}

    @th.no_grad()
    def call() -> None:
        for each in products:
            nn.functional.linear(*operands[each])

    return timer(call, model.n_envs)


def on_threads(threads: int, stretch: Timer) -> Timer:
    def limited(seconds: float) -> float:
        th.set_num_threads(threads)
        return stretch(seconds)

    return limited


def measure() -> dict[str, object]:
    env, threads = gym.make_vec("Snake-20x20-v0", _GAMES), th.get_num_threads()
    model = RainbowDQN("SnakePolicy", env, seed=0, device="cpu", planned_timesteps=20_000_000).learn(_WARM_UP_STEPS)
    model.learning_starts, loop, products = 0, loop_timer(model), bare_products(model)
    neighbour = psutil.Process(subprocess.Popen([sys.executable, "-c", "while True: pass"]).pid)

    def beside_a_busy_program(seconds: float) -> float:
        neighbour.resume()
        rate = loop(seconds)
        neighbour.suspend()
        return rate

    try:
        neighbour.suspend()
        timers = {
            "all threads": on_threads(threads, loop),
            "all threads, beside a busy program": on_threads(threads, beside_a_busy_program),
            "all threads, bare products": on_threads(threads, products),
            "one thread": on_threads(1, loop),
            "one thread, bare products": on_threads(1, products),
        }
        speeds = in_turns(timers, rounds=7)
    finally:
        neighbour.kill()

    stopwatch = _Stopwatch()
    for owner, method, label in (
        (model.learner, "update", "gradient steps"),
        (model.learner, "compute_targets", "targets"),
        (model, "_sample_action", "acting"),
        (model.actor, "request_preferences", "acting"),
        (model.policy, "prepare", "cutting the view"),
        (model, "_store_transition", "replay"),
        (model.replay_buffer, "sample_batches", "replay"),
        (model.replay_buffer, "update_priorities", "replay"),
        (model.env, "step_wait", "the env and its adapter"),
    ):
        stopwatch.watch(owner, method, label)
    loop(3)
    stopwatch.charge()
    shares = {label: seconds / stopwatch.seconds.total() for label, seconds in stopwatch.seconds.most_common()}
    return {"steps_per_second": speeds, "share_of_one_thread": shares}
