import copy
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numba
import numpy as np
import pytest
import torch as th
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as wrappers
from slow_snake import SlowSnake
from stable_baselines3.common.env_checker import check_env as sb3_check_env

import snake_gym

ID = "Snake-6x6-v0"
OBSERVATIONS = ["board", "planes", "window", "features"]


def assert_same(left, right):
    if isinstance(left, dict):
        assert left.keys() == right.keys()
        left, right = list(left.values()), [right[key] for key in left]
    if isinstance(left, list | tuple) or getattr(left, "dtype", None) == np.dtype(object):
        for pair in zip(left, right, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(left, right, strict=True)


def play(env, steps, seed=0):
    rng = np.random.default_rng(seed)
    return [env.step(rng.integers(3, size=env.num_envs)) for _ in range(steps)]


def pair(n, mode=AutoresetMode.NEXT_STEP, **kwargs):
    native = gym.make_vec(ID, n, autoreset_mode=mode, **kwargs)
    return native, gym.make_vec(ID, n, "sync", vector_kwargs={"autoreset_mode": mode}, **kwargs)


@pytest.mark.filterwarnings("ignore:.*(image|unconventional|wrapped|unwrapped)")
@pytest.mark.parametrize("observation", OBSERVATIONS)
def test_env_checkers(observation):
    check_env(gym.make(ID, observation=observation).unwrapped)
    sb3_check_env(gym.make(ID, observation=observation))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("observation", OBSERVATIONS)
@pytest.mark.parametrize("limits", [{}, {"max_episode_steps": 4, "starvation_steps": 3}])
def test_native_equals_sync(mode, observation, limits):
    native, sync = pair(7, mode, observation=observation, width=5, **limits)
    assert native.metadata["autoreset_mode"] is mode
    assert (native.observation_space, native.action_space) == (sync.observation_space, sync.action_space)
    assert_same(native.reset(seed=11), sync.reset(seed=11))
    rng = np.random.default_rng(0)
    for step in range(120):
        actions = rng.integers(3, size=7)
        result = native.step(actions)
        assert_same(result, sync.step(actions))
        mask = (result[2] | result[3]) & (mode is AutoresetMode.DISABLED) | (rng.random(7) < 0.02)
        if mask.any():
            seeds = [None, step, None, 3, None, 5, None] if step % 2 else None
            assert_same(*(env.reset(seed=seeds, options={"reset_mask": mask}) for env in (native, sync)))
        if step == 60:
            assert_same(native.reset(), sync.reset())


def test_games_do_not_depend_on_batch_size_or_threads():
    many, few = gym.make_vec("Snake-20x20-v0", 512), gym.make_vec("Snake-20x20-v0", 2)
    assert_same(many.reset(seed=np.int64(5))[0][400:402], few.reset(seed=[405, 406])[0])
    twin, rng, threads = copy.deepcopy(many), np.random.default_rng(0), numba.get_num_threads()
    for _ in range(40):
        actions = rng.integers(3, size=512)
        boards = many.step(actions)[0]
        assert_same(boards[400:402], few.step(actions[400:402])[0])
        numba.set_num_threads(1)
        assert_same(boards, twin.step(actions)[0])
        numba.set_num_threads(threads)


def test_results_are_fresh_arrays():
    env = gym.make_vec(ID, 4)
    env.reset(seed=0)
    (first,) = play(env, 1)
    kept = copy.deepcopy(first)
    play(env, 10)
    assert_same(first, kept)


@pytest.mark.parametrize("limit", [None, -1])
def test_make_vec_arguments_for_no_limit(limit):
    env = gym.make_vec(ID, 1, max_episode_steps=limit, disable_env_checker=True)
    env.reset(options={"body": [(0, 1), (0, 0), (1, 0), (1, 1)], "food": (5, 5)})
    assert [env.step([2])[3][0] for _ in range(72)] == [False] * 71 + [True]


def test_positions_per_game():
    env, position = gym.make_vec(ID, 3), {"body": [(2, 2), (2, 1), (1, 1), (1, 2)], "food": (5, 0)}
    before, _ = env.reset(seed=0)
    options = {"positions": [position, position, None], "reset_mask": np.array([False, True, True])}
    after, _ = env.reset(options=options)
    assert "reset_mask" in options
    assert_same(after[0], before[0])
    assert env.get_position(1) == position
    assert len(env.get_position(2)["body"]) == 3


@pytest.mark.parametrize("clone", ["deepcopy", "pickle", "snapshot"])
def test_copies_carry_on_identically(clone):
    env = gym.make_vec(ID, 16, max_episode_steps=9)
    env.reset(seed=3)
    play(env, 7)
    if clone == "snapshot":
        twin = gym.make_vec(ID, 16, max_episode_steps=9)
        twin.set_state(env.get_state())
    else:
        twin = copy.deepcopy(env) if clone == "deepcopy" else pickle.loads(pickle.dumps(env))
    assert_same(play(env, 50), play(twin, 50))


def test_single_env_pickles_with_its_stream_and_window():
    env = gym.make(ID, render_mode="human")
    env.reset(seed=0)
    twin = pickle.loads(pickle.dumps(env))
    assert_same(env.reset(), twin.reset())
    env.close()


@pytest.mark.parametrize(
    "wrap",
    [wrappers.NormalizeObservation, wrappers.NormalizeReward, wrappers.FlattenObservation, wrappers.DictInfoToList],
)
def test_wrappers_see_what_they_would_over_sync(wrap):
    native, sync = (wrap(env) for env in pair(4))
    assert_same(native.reset(seed=0), sync.reset(seed=0))
    assert_same(play(native, 30), play(sync, 30))


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_episode_statistics(mode):
    native, sync = (wrappers.RecordEpisodeStatistics(env) for env in pair(4, mode))
    for env in (native, sync):
        env.reset(seed=0)
        play(env, 60)
    assert len(native.return_queue) > 10
    assert (native.return_queue, native.length_queue) == (sync.return_queue, sync.length_queue)


def test_numpy_to_torch():
    env, plain = wrappers.NumpyToTorch(gym.make_vec(ID, 4)), gym.make_vec(ID, 4)
    env.reset(seed=0), plain.reset(seed=0)
    for _ in range(10):
        boards, *_, info = env.step(th.ones(4, dtype=th.int64))
        assert data_equivalence(boards.numpy(), plain.step([1] * 4)[0])
    assert isinstance(info["score"], th.Tensor)


def test_video(tmp_path):
    pytest.importorskip("moviepy")
    games = gym.make_vec(ID, 40, render_mode="rgb_array", render_games=[0])
    env = wrappers.RecordVideo(games, str(tmp_path / "video"), record_first_only=True, video_length=4)
    env.reset(seed=0)
    play(env, 5)
    env.close()
    assert next((tmp_path / "video").glob("*.mp4")).stat().st_size > 1000


def run_python(code, tmp_path, **environment):
    script = tmp_path / "script.py"
    script.write_text(code)
    done = subprocess.run(
        [sys.executable, script], env=os.environ | environment, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


WORKERS = """
import gymnasium as gym, numpy as np, snake_gym

def child():
    assert gym.make_vec("Snake-20x20-v0", 2048).reset(seed=0)[0][:, 0].sum() == 2048

if __name__ == "__main__":
    import multiprocessing
    from stable_baselines3.common.vec_env import SubprocVecEnv

    native = gym.make_vec("Snake-20x20-v0", 2048)
    native.reset(seed=0)
    expected = native.step(np.ones(2048, int))[0][:2]
    makers = [lambda: gym.make("snake_gym:Snake-20x20-v0")] * 2
    for method in ("fork", "spawn"):
        env = gym.vector.AsyncVectorEnv(makers, context=method)
        env.reset(seed=0)
        assert (env.step([1, 1])[0] == expected).all()
        env.close()
        env = SubprocVecEnv(makers, start_method=method)
        env.seed(0)
        env.reset()
        assert (env.step([1, 1])[0] == expected).all()
        env.close()
        process = multiprocessing.get_context(method).Process(target=child)
        process.start()
        process.join()
        print(process.exitcode, end=" ")
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_workers_after_the_parent_has_used_threads(tmp_path):
    assert run_python(WORKERS, tmp_path, NUMBA_NUM_THREADS="2") == "0 0"


def test_stepping_leaves_torchs_thread_count_alone(tmp_path):
    code = "import torch, gymnasium, snake_gym\ntorch.set_num_threads(1)\ntorch.ones(9).sum()\n"
    code += "gymnasium.make_vec('Snake-20x20-v0', 2048).reset()\nprint(torch.get_num_threads())"
    assert run_python(code, tmp_path, NUMBA_NUM_THREADS="2") == "1"


def test_light_import_from_an_install_with_nowhere_to_cache(tmp_path):
    package = tmp_path / "snake_gym"
    shutil.copytree(Path(snake_gym.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    blocker = package / "__pycache__"
    blocker.touch()  # A file in the folder's place stops root too, which permissions do not.
    code = """
import sys, gymnasium, snake_gym
assert "numba" not in sys.modules
env = gymnasium.make("Snake-6x6-v0")
env.reset(seed=0)
env.step(1)
assert not {"torch", "stable_baselines3"} & set(sys.modules)
print(snake_gym.__file__)
"""
    homeless = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocker))
    assert run_python(code, tmp_path, **homeless) == str(package / "__init__.py")


def test_an_env_pickled_by_an_earlier_release_plays_on():
    # A checkpoint holds such a pickle whenever the env was wrapped.
    old = pickle.loads((Path(__file__).parents[1] / "data" / "env-pickled-by-0.1.0.pkl").read_bytes())
    new = gym.make_vec("Snake-6x6-v0", 3, width=7, observation="window", view_radius=3)
    new.reset(seed=0)
    for actions in np.random.default_rng(0).integers(3, size=(40, 3)):
        np.testing.assert_equal(old.step(actions), new.step(actions))


@pytest.mark.parametrize(("name", "action"), [("single-env", 0), ("lane-shaping", np.zeros(4, int))])
def test_other_pickles_of_an_earlier_release_play_on(name, action):
    folder = Path(__file__).parents[1] / "data" / "format-1" / "more"
    env = pickle.loads((folder / f"{name}.pickle").read_bytes())
    observation, reward, *_ = env.step(action)
    played = {"lit": np.flatnonzero(observation).tolist(), "reward": np.asarray(reward).tolist()}
    assert played == json.loads((folder / "expected.json").read_text())[name]
    env.unwrapped.set_state(env.unwrapped.get_state())
    assert env.reset(seed=0)[0] in env.observation_space


@pytest.mark.parametrize("radius", [1, 3, 5, 7, 12])
def test_a_window_shows_nothing_of_the_games_beside_it(radius):
    env = gym.make_vec("Snake-6x6-v0", 30, width=9, observation="window", view_radius=radius)
    env.reset(seed=0)
    windows = env.step(np.ones(30, int))[0]
    for game, window in enumerate(windows):
        np.testing.assert_array_equal(window, SlowSnake(env.get_position(game), 6, 9).window(radius))
