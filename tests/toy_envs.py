"""Small envs with known answers."""

import io

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from sb3_rainbow import RainbowDQN

TINY = {"learning_starts": 32, "train_freq": 1, "batch_size": 16, "buffer_size": 2000, "seed": 0, "device": "cpu"}


def tiny_model(env="CartPole-v1", policy="MlpPolicy", **kwargs):
    return RainbowDQN(policy, env, **TINY | {"policy_kwargs": {"net_arch": [16, 16]}} | kwargs)


def reloaded(model, env=None, **kwargs):
    file = io.BytesIO()
    model.save(file)
    return type(model).load(file, env, **kwargs)


def snakes(n=8, **kwargs):
    return gym.make_vec("Snake-6x6-v0", n, **kwargs)


def weights(model):
    return model.policy.parameters_to_vector()


class Table(gym.Env):
    """``table[state][action]`` lists equally likely (reward, next state) pairs; a next state of None ends it."""

    def __init__(self, table, start=0):
        self.table, self.start = table, start
        self.observation_space = spaces.Discrete(len(table), start=start)
        self.action_space = spaces.Discrete(len(table[0]), start=start)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return self.start, {}

    def step(self, action):
        assert action in self.action_space
        choices = self.table[self.state][action - self.start]
        reward, state = choices[self.np_random.integers(len(choices))]
        self.state = self.state if state is None else state
        return self.state + self.start, float(reward), state is None, False, {}


def table_envs(table, n=8, limit=None, **kwargs):
    def make():
        return gym.wrappers.TimeLimit(Table(table, **kwargs), limit) if limit else Table(table, **kwargs)

    return gym.vector.SyncVectorEnv([make] * n)


class Cue(gym.Env):
    """Ten steps, each worth 1 when the action matches the cue. The best score is 10, and chance gives 5."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,), np.float32), spaces.Discrete(2)

    def __init__(self, flip=False, offset=0.0, extra=None):
        self.flip, self.offset = flip, offset

    def draw(self):
        return int(self.np_random.integers(2))

    def observe(self):
        self.cue = self.draw()
        return np.float32([2 * self.cue - 1 + self.offset])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        reward, self.steps = float((action == self.cue) != self.flip), self.steps + 1
        return self.observe(), reward, self.steps == 10, False, {}


gym.register("toy/Cue-v0", "toy_envs:Cue")


def cue_model(env, **kwargs):
    """It masters the cue in 300 steps."""
    return tiny_model(env, gamma=0.0, n_steps=1, learning_rate=1e-2, gradient_steps=1, **kwargs)


class Sampled(gym.Env):
    """Random observations from any space, for five steps."""

    def __init__(self, observation_space):
        self.observation_space, self.action_space = observation_space, spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), float(action), False, self.steps == 5, {}


class Counters(VectorEnv):
    """Game i counts from 0 to i + 2 and ends. It is next-step, ignores reset masks and reuses its array."""

    def __init__(self, n=3):
        self.num_envs, self.metadata = n, {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space, self.single_action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, n)
        self.action_space = batch_space(self.single_action_space, n)

    def reset(self, *, seed=None, options=None):
        self.counts, self.over = np.zeros((self.num_envs, 1), np.float32), np.zeros(self.num_envs, bool)
        return self.counts, {}

    def step(self, actions):
        self.counts += 1
        self.counts[self.over] = 0
        rewards, self.over = 1.0 - self.over, self.counts[:, 0] == np.arange(self.num_envs) + 2
        return self.counts, rewards, self.over, np.zeros(self.num_envs, bool), {}


def constant_rate(progress_remaining):
    return 0.001


class Clock(gym.Env):
    """It shows the step count and pays ``reward`` a step, whatever is played, for ``config["duration"]`` steps."""

    observation_space, action_space = spaces.Box(0, np.inf, (1,)), spaces.Discrete(2)

    def __init__(self, duration=30, reward=1.0):
        self.config = {"duration": duration, "reward": reward}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), self.config["reward"], self.time == self.config["duration"], False, {}


gym.register("toy/Clock-v0", "toy_envs:Clock")
