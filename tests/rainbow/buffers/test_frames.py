import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack
from torch.utils._pytree import tree_leaves
from toy_envs import Sampled, snakes, tiny_model, weights

from sb3_rainbow import CompactReplayBuffer, GymnasiumVecEnv, PrioritizedReplayBuffer, RainbowDQN
from sb3_rainbow.buffers.frames import Stacking

IMAGE, FLOATS = spaces.Box(0, 255, (16, 16, 3), np.uint8), spaces.Box(0, 1, (5, 5, 2), np.float32)
DEPTH = 3


def assert_same_samples(one, other, count=200):
    for mine, theirs in zip(*(tree_leaves(tuple(each.sample(count))) for each in (one, other)), strict=True):
        assert mine.dtype == theirs.dtype and np.array_equal(mine, theirs)


def play(buffers, rng, steps, overlap=0.9):
    """Stacks that mostly overlap, with blank padding, repeated frames, timeouts and resets from outside."""
    n = buffers[0].n_envs
    stacks = np.zeros((n, DEPTH, 2), np.uint8)
    for _ in range(steps):
        following = np.concatenate([stacks[:, 1:], rng.integers(6, size=(n, 1, 2), dtype=np.uint8)], axis=1)
        if rng.random() > overlap:
            following = rng.integers(256, size=stacks.shape, dtype=np.uint8)
        done, rewards = rng.random(n) < 0.2, rng.normal(size=n)
        infos = [{"TimeLimit.truncated": rng.random() < 0.5} for _ in range(n)]
        for buffer in buffers:
            buffer.add(stacks, following, np.zeros(n), rewards, done, infos)
        stacks, restarted = following.copy(), done | (rng.random(n) < 0.05)
        stacks[restarted] = rng.integers(256, size=(restarted.sum(), 1, 2))
        stacks[restarted & (rng.random(n) < 0.5), :-1] = 0


def pair(kind, size, **options):
    layout = size, spaces.Box(0, 255, (DEPTH, 2), np.uint8), spaces.Discrete(2), "cpu"
    return [kind(*layout, seed=0, stacking=each, **options) for each in (DEPTH, None)]


@given(
    st.sampled_from([CompactReplayBuffer, PrioritizedReplayBuffer]),
    *map(st.integers, (1, 1, 1, 1, 0), (3, 5, 30, 150, 999), strict=True),
    st.sampled_from([0, 0.9]),
)
def test_samples_equal_the_unshared_buffers(kind, n_envs, n_steps, rows, steps, seed, overlap):
    buffers, rng = pair(kind, rows * n_envs, n_envs=n_envs, n_steps=n_steps), np.random.default_rng(seed)
    play(buffers, rng, steps, overlap)
    assert_same_samples(*buffers)
    buffers = pickle.loads(pickle.dumps(buffers))
    play(buffers, rng, steps // 2, overlap)
    assert_same_samples(*buffers)


@pytest.mark.parametrize("size", [20, 50, 90])
@pytest.mark.parametrize("source", [0, 1])
def test_contents_move_between_buffers_of_any_size_and_sharing(size, source):
    old, new, rng = pair(CompactReplayBuffer, 50), pair(CompactReplayBuffer, size), np.random.default_rng(0)
    play(old, rng, 120)
    oracle = pair(CompactReplayBuffer, size)[1]
    oracle.set_contents(old[1].get_contents())
    for buffer in new:
        buffer.set_contents(old[source].get_contents())
    play([*new, oracle], rng, 15)
    for buffer in new:
        assert_same_samples(buffer, pickle.loads(pickle.dumps(oracle)))


def singles(space, stack=False):
    space.seed(0)
    return [lambda: FrameStackObservation(Sampled(space), 4) if stack else Sampled(space)] * 2


STACKED = {
    "images": (lambda: VecFrameStack(DummyVecEnv(singles(IMAGE)), 4), Stacking(4)),
    "floats": (lambda: VecFrameStack(DummyVecEnv(singles(FLOATS)), 4), Stacking(4, (None,))),
    "dict": (
        lambda: VecFrameStack(DummyVecEnv(singles(spaces.Dict(image=IMAGE, floats=FLOATS))), 4),
        Stacking(4, ("floats",)),
    ),
    "bits": (lambda: VecFrameStack(GymnasiumVecEnv(snakes(2, height=10, width=10)), 4, "first"), Stacking(4)),
    "gymnasium": (lambda: gym.vector.SyncVectorEnv(singles(FLOATS, stack=True)), Stacking(4)),
    "ale": (lambda: gym.make_vec("ale_py:ALE/Breakout-v5", 2, img_height=20, img_width=20, num_threads=1), Stacking(4)),
}


@pytest.mark.parametrize("name", STACKED)
def test_the_default_buffer_shares_frames_and_trains_the_same(name):
    if name == "ale":
        pytest.importorskip("ale_py")
    make, stacking = STACKED[name]
    models = []
    for options in ({}, {"replay_buffer_kwargs": {"stacking": None}}):
        policy = "MultiInputPolicy" if name == "dict" else "MlpPolicy"
        models.append(
            tiny_model(make(), policy, buffer_size=200, learning_starts=190, train_freq=20, **options).learn(500)
        )
    shared, plain = (model.replay_buffer for model in models)
    assert (shared.stacking, plain.stacking) == (stacking, None)
    assert len(shared.get_contents()["frames"]) < 1.4 * shared.capacity  # Episodes here are as short as five steps.
    assert_same_samples(shared, plain)
    assert np.array_equal(*map(weights, models))


def test_a_checkpoint_with_shared_frames_resumes_exactly(tmp_path):
    make = STACKED["bits"][0]
    model = tiny_model(make(), buffer_size=100, planned_timesteps=600, train_freq=5).learn(300)
    model.save_checkpoint(tmp_path / "run")
    model.learn(300, reset_num_timesteps=False)
    resumed = RainbowDQN.load_checkpoint(tmp_path / "run", make()).learn(300, reset_num_timesteps=False)
    assert np.array_equal(weights(model), weights(resumed))


def test_a_space_that_is_no_such_stack_is_refused():
    with pytest.raises(ValueError, match="not a stack of 4"):
        CompactReplayBuffer(10, FLOATS, spaces.Discrete(2), th.device("cpu"), stacking=4)
