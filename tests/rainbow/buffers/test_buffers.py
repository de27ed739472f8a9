import itertools
import pickle

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import NStepReplayBuffer

from sb3_rainbow import CompactReplayBuffer, PrioritizedReplayBuffer
from sb3_rainbow.buffers.codecs import Packed, codec_for, unpacked
from sb3_rainbow.buffers.sum_tree import SumTree

NUMBER, ACTIONS = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(3)
KINDS = [CompactReplayBuffer, PrioritizedReplayBuffer]


def make(size=100, kind=PrioritizedReplayBuffer, space=NUMBER, **kwargs):
    return kind(size, space, ACTIONS, device="cpu", seed=0, **kwargs)


def add(buffer, obs, next_obs, reward=0.0, done=False, timeout=False):
    def each(value):
        return np.broadcast_to(value, buffer.n_envs)

    columns = (each(value).astype(np.float32)[:, None] for value in (obs, next_obs))
    infos = [{"TimeLimit.truncated": bool(flag)} for flag in each(timeout)]
    buffer.add(*columns, each(0), each(reward), each(done), infos)


def filled(count, size=100, **kwargs):
    buffer = make(size, **kwargs)
    for step in range(count):
        add(buffer, step, step + 1, reward=1.0)
    return buffer


def by_observation(batch):
    """{observation: (next observation, reward, discount, done)}"""
    fields = (batch.observations, batch.next_observations, batch.rewards, batch.discounts, batch.dones)
    return {row[0]: tuple(row[1:]) for row in th.cat(fields, dim=1).tolist()}


@given(st.sampled_from(KINDS), *map(st.integers, (1, 1, 1, 1, 0), (4, 6, 12, 40, 999), strict=True))
def test_samples_match_sb3s_n_step_buffer(kind, n_envs, n_steps, rows, steps, seed):
    options = {"n_envs": n_envs, "n_steps": n_steps, "gamma": 0.9}
    ours, oracle = (
        make(rows * n_envs, kind, **options),
        NStepReplayBuffer(rows * n_envs, NUMBER, ACTIONS, "cpu", **options),
    )
    rng, obs = np.random.default_rng(seed), np.arange(n_envs)
    np.random.seed(seed)
    for _ in range(steps):
        done, reward = rng.random(n_envs) < 0.25, rng.normal(size=n_envs)
        timeout = done & (rng.random(n_envs) < 0.5)
        for buffer in (ours, oracle):
            add(buffer, obs, obs + n_envs, reward, done, timeout)
        obs = obs + n_envs * (1 + done)
    seen, expected = by_observation(ours.sample(1500)), by_observation(oracle.sample(1500))
    assert seen.keys() == expected.keys() and len(seen) == min(rows, steps) * n_envs
    for key, values in expected.items():
        assert seen[key] == pytest.approx(values, abs=1e-5)


def test_target_state_is_n_steps_on_and_windows_stop_at_the_write_head():
    seen = by_observation(filled(5, n_steps=3, gamma=0.5).sample(100))
    assert (seen[0], seen[3], seen[4]) == ((3, 1.75, 0.125, 0), (5, 1.5, 0.25, 0), (5, 1, 0.5, 0))


def test_envs_do_not_mix():
    buffer = make(n_envs=4, n_steps=3, gamma=1)
    for step in range(3):
        add(buffer, np.arange(4) * 10 + step, np.arange(4) * 10 + step + 1, [1, 10, 100, 1000])
    seen = by_observation(buffer.sample(100))
    assert [seen[10 * env][1] for env in range(4)] == [3, 30, 300, 3000]


@pytest.mark.parametrize("timeout", [False, True])
def test_last_moves_of_an_episode_are_sampled_with_its_final_observation(timeout):
    buffer = make(n_steps=3, gamma=0.5)
    add(buffer, 0, 1)
    add(buffer, 1, 2, reward=-1, done=True, timeout=timeout)
    add(buffer, 50, 51, reward=7)
    seen = by_observation(buffer.sample(100))
    assert (seen[0], seen[1]) == ((2, -0.5, 0.25, not timeout), (2, -1, 0.5, not timeout))


def test_a_reset_from_outside_cuts_the_window():
    buffer = filled(1, n_steps=3, gamma=0.5)
    add(buffer, 9, 9, reward=5)
    buffer.end_episodes()
    add(buffer, 9, 10, reward=100)
    batch = buffer.sample(100)
    assert by_observation(batch)[0] == (1, 1, 0.5, 0)
    assert set(batch.rewards.flatten().tolist()) == {1, 5, 100}


SPACES = [
    spaces.Box(0, 1, (5, 20, 20), np.uint8),
    spaces.Box(0, 1, (11,), np.int64),
    spaces.Box(0, 1, (3,), np.float64),
    spaces.Box(0, 255, (3, 4, 4), np.uint8),
    spaces.MultiBinary(9),
    spaces.MultiDiscrete([3, 400]),
    spaces.Discrete(5, start=-2),
    spaces.Dict(a=spaces.MultiBinary(3), b=spaces.Box(-1, 1, (2,)), c=spaces.Discrete(4)),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_observations_come_back_exactly(space):
    from gymnasium.vector.utils import batch_space

    batches, buffer = batch_space(space, 3), make(space=space, n_envs=3)
    obs, next_obs = batches.sample(), batches.sample()
    buffer.add(obs, next_obs, np.arange(3), np.zeros(3), np.zeros(3), [{}] * 3)
    batch = buffer.sample(3)
    assert batch.actions.flatten().tolist() == batch.indices.tolist() == [0, 1, 2]
    for given_, got in ((obs, batch.observations), (next_obs, batch.next_observations)):
        for key in given_ if isinstance(given_, dict) else [...]:
            np.testing.assert_array_equal(got[key].numpy().reshape(given_[key].shape), given_[key], strict=True)


@given(st.integers(1, 70), st.integers(0, 99))
def test_bit_packing_matches_numpy_on_both_paths(size, seed):
    codec, bits = codec_for(spaces.MultiBinary(size)), np.random.default_rng(seed).integers(2, size=(5, size))
    packed = codec.encode(bits, 5)
    np.testing.assert_array_equal(packed, np.packbits(bits, axis=1, bitorder="little"))
    np.testing.assert_array_equal(codec.decode(packed), bits)
    np.testing.assert_array_equal(unpacked(Packed(th.from_numpy(packed), (size,))), bits)


def test_planes_take_250_bytes_once():
    assert make(space=SPACES[0]).observations.nbytes == 100 * 250


@given(st.integers(1, 700), st.integers(0, 99))
def test_tree_finds_what_a_running_total_finds(capacity, seed):
    rng, tree = np.random.default_rng(seed), SumTree(capacity)
    values = rng.integers(3, size=capacity).astype(float)
    values[rng.integers(capacity)] = 1
    order = rng.permutation(capacity)
    tree.set(order, values[order])
    fractions = rng.random(200)
    expected = np.searchsorted(values.cumsum(), fractions * values.sum(), side="right")
    np.testing.assert_array_equal(tree.find(fractions), expected)
    assert tree.find(np.array([0.0, 1.0])).tolist() == np.flatnonzero(values)[[0, -1]].tolist()


def test_root_equals_the_leaves_after_a_million_updates():
    rng, tree = np.random.default_rng(0), SumTree(1000)
    for _ in range(1000):
        tree.set(rng.integers(1000, size=1000), 10.0 ** rng.uniform(-8, 12, size=1000))
    tree.set(np.arange(1000), np.full(1000, 2.0**-30))
    assert tree.total == tree.leaves.sum() == 1000 * 2.0**-30


def test_empty_slots_are_never_drawn():
    buffer = filled(100, size=500)
    buffer.update_priorities(np.arange(100), 10.0 ** np.linspace(-9, 9, 100))
    assert max(buffer.sample(500_000).indices.max() for _ in range(4)) == 99


def test_frequencies_and_weights_follow_the_paper():
    buffer, priorities = filled(4, alpha=0.7), np.array([1.0, 2.0, 0.5, 9.0])
    buffer.update_priorities(th.arange(4), th.tensor(priorities, requires_grad=True)[:, None])
    buffer.beta = 0.6
    chances = priorities**0.7 / (priorities**0.7).sum()
    singles = [buffer.sample(1).indices[0] for _ in range(3000)]
    assert chisquare(np.bincount(singles), 3000 * chances).pvalue > 0.001
    batch = buffer.sample(64)
    expected = (4 * chances[batch.indices]) ** -0.6
    np.testing.assert_allclose(batch.weights.flatten(), expected / expected.max(), rtol=1e-5)
    add(buffer, 4, 5)
    assert buffer.tree.leaves[4] == pytest.approx(9**0.7)


@pytest.mark.parametrize(
    ("indices", "priorities"),
    [([0, 1], [2, np.nan]), ([0, 1], [2, np.inf]), ([0, 1], [2, -1]), ([0, 7], [2, 2]), ([-1], [2]), ([0], [2, 2])],
)
def test_bad_priorities_never_enter_the_tree(indices, priorities):
    buffer = filled(4)
    with pytest.raises((ValueError, IndexError), match=r"priorit|Indices"):
        buffer.update_priorities(np.array(indices), np.array(priorities))
    assert (buffer.tree.total, buffer.max_priority) == (4, 1)


@pytest.mark.parametrize("steps", [10, 45])
def test_saved_buffer_samples_identically(steps):
    buffer = make(60, n_envs=2, n_steps=3)
    for step in range(steps):
        add(buffer, [step, -step], [step + 1, step], reward=step, done=[False, True])
    buffer.update_priorities(np.arange(20), np.arange(20.0))
    twin = pickle.loads(pickle.dumps(buffer))
    for step in range(40):
        for ours, theirs in zip(buffer.sample(32), twin.sample(32), strict=True):
            np.testing.assert_array_equal(ours, theirs)
        add(buffer, step, -step, done=True), add(twin, step, -step, done=True)


def test_bad_transitions_are_refused_whole():
    buffer = filled(2)
    before = pickle.dumps(buffer)
    with pytest.raises(ValueError, match="reward nan"):
        add(buffer, 7, 8, reward=np.nan)
    with pytest.raises(ValueError, match="NaN"):
        add(buffer, 7, np.nan)
    assert pickle.dumps(buffer) == before
    binary, two = make(space=spaces.MultiBinary(8)), np.full((1, 8), 2, np.int8)
    with pytest.raises(ValueError, match="0 and 1"):
        binary.add(two, two, np.zeros(1), np.zeros(1), np.zeros(1), [{}])
    with pytest.raises(ValueError, match="empty"):
        binary.sample(1)


def test_buffer_larger_than_memory():
    with pytest.raises(MemoryError, match=r"buffer_size=10,000,000,000,000.*GiB.*below"):
        make(10**13)


def test_stock_dqn_is_told_what_to_use():
    model = DQN("MlpPolicy", "CartPole-v1", replay_buffer_class=PrioritizedReplayBuffer, learning_starts=10)
    with pytest.raises(RuntimeError, match=r"never updated.*RainbowDQN"):
        model.learn(30)


def updates_to_solve_blind_cliffwalk(kind, seed, states=8):
    """Schaul et al. 2016, section 3.1: replay of every action sequence, into a table."""
    gamma, rng = 1 - 1 / states, np.random.default_rng(seed)
    buffer = kind(2 ** (states + 1), spaces.Discrete(states), spaces.Discrete(2), "cpu", gamma=gamma, seed=seed)
    for sequence in rng.permutation(2**states):
        for state in range(states):
            action = sequence >> state & 1
            right = action == state % 2
            done = not right or state == states - 1
            buffer.add(*np.array([[state], [(state + 1) % states], [action], [right and done], [done]]), [{}])
            if done:
                break
    truth, values = np.zeros((states, 2)), rng.normal(0, 0.1, (states, 2))
    truth[np.arange(states), np.arange(states) % 2] = gamma ** np.arange(states)[::-1]
    for update in range(100_000):
        if ((values - truth) ** 2).mean() < 1e-3:
            return update
        batch = buffer.sample(1)
        state, action, next_state, done, reward, discount = (field.item() for field in batch[:6])
        error = reward + discount * (1 - done) * values[next_state].max() - values[state, action]
        values[state, action] += error / 4
        if kind is PrioritizedReplayBuffer:
            buffer.update_priorities(batch.indices, np.array([abs(error) + 1e-4]))
    raise AssertionError("never converged")


def test_priorities_solve_blind_cliffwalk_in_fewer_updates():
    uniform, prioritised = ([updates_to_solve_blind_cliffwalk(kind, seed) for seed in range(3)] for kind in KINDS)
    print(f"updates: uniform {uniform}, prioritised {prioritised}")
    assert 2 * np.median(prioritised) < np.median(uniform)


def test_threads_do_not_change_what_is_stored_or_sampled():
    def sample(threads):
        th.set_num_threads(threads)
        rng, space, envs = np.random.default_rng(0), SPACES[0], 1001
        buffer = PrioritizedReplayBuffer(4 * envs, space, spaces.Discrete(3), "cpu", envs, n_steps=3, seed=0)
        boards = rng.integers(2, size=(7, envs, *space.shape), dtype=np.uint8)
        for before, after in itertools.pairwise(boards):
            done = rng.random(envs) < 0.2
            final = after ^ done[:, None, None, None]
            buffer.add(before, final, rng.integers(3, size=envs), rng.random(envs), done, [{}] * envs)
        boards[0, -1] = 2  # In the last thread's share.
        with pytest.raises(ValueError, match="other than 0 and 1"):
            buffer.add(boards[0], after, np.zeros(envs), np.zeros(envs), done, [{}] * envs)
        return buffer.sample(999)

    th.testing.assert_close(sample(2), sample(1), atol=0, rtol=0)
