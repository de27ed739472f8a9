"""Each peer's side of a benchmark. It runs in that peer's own environment, and times a stretch when asked."""

import itertools
import sys
from collections.abc import Iterator

import numpy as np

from benchmarks.timing import Timer, serve, timer

GAMES = 2048


def _actions(count: int) -> Iterator[np.ndarray]:
    return itertools.cycle(np.random.default_rng(0).integers(count, size=(64, GAMES), dtype=np.int32))


def jumanji_steps() -> Timer:
    """The faster of its two ways to batch with automatic resets."""
    import jax
    from jumanji.environments import Snake
    from jumanji.wrappers import AutoResetWrapper, VmapAutoResetWrapper, VmapWrapper

    def timer_of(env) -> Timer:
        step, actions = jax.jit(env.step), _actions(4)
        state, _ = jax.jit(env.reset)(jax.random.split(jax.random.PRNGKey(0), GAMES))

        def call() -> None:
            nonlocal state
            state, timestep = step(state, next(actions))
            jax.block_until_ready(timestep)

        return timer(call, GAMES)

    ways = timer_of(VmapWrapper(AutoResetWrapper(Snake(20, 20)))), timer_of(VmapAutoResetWrapper(Snake(20, 20)))
    return lambda seconds: max(way(seconds) for way in ways)


def envpool_steps() -> Timer:
    import envpool

    env, actions = envpool.make_gymnasium("Snake-v1", num_envs=GAMES), _actions(4)
    env.reset()
    return timer(lambda: env.step(next(actions)), GAMES)


def gymnasium_snake_game_steps() -> Timer:
    import gymnasium as gym
    from gymnasium_snake_game import SnakeEnv

    env = gym.vector.SyncVectorEnv([lambda: SnakeEnv(width=20, height=20)] * GAMES)
    actions = _actions(env.single_action_space.n)
    env.reset()
    return timer(lambda: env.step(next(actions)), GAMES)


def cpprb_cycles() -> Timer:
    from cpprb import PrioritizedReplayBuffer

    fields = {"obs": {"shape": (5, 20, 20), "dtype": np.uint8}, "act": {}, "rew": {}, "done": {}}
    buffer, rng = PrioritizedReplayBuffer(1_000_000, fields, next_of="obs"), np.random.default_rng(0)
    boards, zeros = rng.integers(2, size=(GAMES, 5, 20, 20), dtype=np.uint8), np.zeros(GAMES)
    priorities = rng.random(512) + 0.01

    def add() -> None:
        buffer.add(obs=boards, next_obs=boards, act=zeros, rew=zeros, done=zeros)

    def cycle() -> None:
        add()
        buffer.update_priorities(buffer.sample(512)["indexes"], priorities)

    for _ in range(1_000_000 // GAMES + 1):
        add()
    return timer(cycle)


def _tianshou_rainbow():
    import gymnasium as gym
    from tianshou.algorithm import RainbowDQN
    from tianshou.algorithm.modelfree.c51 import C51Policy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, PrioritizedVectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.utils.net.common import Net
    from tianshou.utils.net.discrete import NoisyLinear

    heads = ({"linear_layer": NoisyLinear}, {"linear_layer": NoisyLinear})
    network = Net(
        state_shape=4, action_shape=2, hidden_sizes=[256, 256], softmax=True, num_atoms=51, dueling_param=heads
    )
    policy = C51Policy(model=network, action_space=gym.spaces.Discrete(2), v_min=0, v_max=100)
    algorithm = RainbowDQN(
        policy=policy, optim=AdamOptimizerFactory(lr=1e-3), n_step_return_horizon=3, target_update_freq=50
    )
    buffer = PrioritizedVectorReplayBuffer(256_000, 256, alpha=0.5, beta=0.4)
    collector = Collector(algorithm, DummyVectorEnv([lambda: gym.make("CartPole-v1")] * 256), buffer)
    collector.reset()
    collector.collect(n_step=2560)
    return algorithm, collector, buffer


def tianshou_updates(collecting: bool = False) -> Timer:
    from tianshou.utils.torch_utils import policy_within_training_step

    algorithm, collector, buffer = _tianshou_rainbow()

    def call() -> None:
        with policy_within_training_step(algorithm.policy):
            if collecting:
                collector.collect(n_step=256)
            algorithm.update(buffer, 256)

    return timer(call, 256 if collecting else 1)


def tianshou_loop() -> Timer:
    return tianshou_updates(collecting=True)


def sbx_loop(env_id: str) -> Timer:
    from sbx import DQN

    from benchmarks.learning import on_one_env

    return on_one_env(DQN, env_id, exploration_initial_eps=0.05)


if __name__ == "__main__":
    serve(globals()[sys.argv[1]](*sys.argv[2:]))
