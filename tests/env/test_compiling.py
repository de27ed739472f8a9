import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import snake_gym
from snake_gym import threads
from snake_gym.compiling import run_threaded, serial, threads_for

LARGE = 10**7


def run_python(code, folder, **environment):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "NUMBA_CACHE_DIR": str(folder / "cache")} | environment
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_the_cache_follows_every_file_that_a_kernel_draws_on(tmp_path):
    shutil.copytree(Path(snake_gym.__file__).parent, tmp_path / "snake_gym", ignore=lambda *_: ["__pycache__"])
    (tmp_path / "mine").mkdir()
    for name, source in {
        "__init__": "from mine import unrelated",
        "unrelated": "X = 1",
        "numbers": "BONUS = 10",
        "outer": "from snake_gym.compiling import kernel\nfrom snake_gym.observations import in_head_frame\n"
        "from . import numbers\n@kernel\ndef ahead(): return in_head_frame(0, -2, 0)[0] + numbers.BONUS",
    }.items():
        (tmp_path / "mine" / f"{name}.py").write_text(source)

    def answer_and_compilations_after(name, old, new):
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
        code = "from mine.outer import *\n"
        code += "print(ahead(), len(ahead.stats.cache_misses), len(in_head_frame.stats.cache_misses))"
        return [int(word) for word in run_python(code, tmp_path)]

    assert answer_and_compilations_after("mine/unrelated.py", "1", "2") == [12, 1, 1]
    assert answer_and_compilations_after("mine/unrelated.py", "2", "3") == [12, 0, 0]
    assert answer_and_compilations_after("mine/numbers.py", "10", "20") == [22, 1, 0]
    assert answer_and_compilations_after("snake_gym/constants.py", "= (-1, 0,", "= (-3, 0,") == [26, 1, 1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    "fork",
    [
        "import snake_gym\nassert 'numba' not in sys.modules\nos.wait() if os.fork() else (report(), os._exit(0))",
        "child = multiprocessing.get_context('fork').Process(target=report)\nchild.start()\nchild.join()",
    ],
    ids=["after the import", "before the import"],
)
def test_a_forked_child_keeps_to_one_thread(fork, tmp_path):
    code = "import multiprocessing, os, sys\ndef report():\n    from snake_gym.compiling import threads_for\n"
    code += f"    print(threads_for({LARGE}), flush=True)\n{fork}\nreport()"
    assert run_python(code, tmp_path, NUMBA_NUM_THREADS="2") == ["1", "2"]


def test_the_main_thread_starts_the_pool_and_torch_keeps_its_thread_count(tmp_path):
    code = f"""
import threading, numba, torch
from snake_gym.threads import threads_for
torch.set_num_threads(3)
threading.Thread.start = None
print(threads_for({LARGE}), torch.get_num_threads())
"""
    assert run_python(code, tmp_path, NUMBA_NUM_THREADS="2") == ["2", "3"]


def test_a_torch_that_is_imported_later_still_follows_omp_num_threads(tmp_path):
    code = f"from snake_gym.threads import threads_for\nprint(threads_for({LARGE}))\n"
    code += "import torch\nprint(torch.get_num_threads())"
    assert run_python(code, tmp_path, NUMBA_NUM_THREADS="2", OMP_NUM_THREADS="1") == ["2", "1"]


def test_macos_starts_no_second_openmp(tmp_path):
    code = f"""
import sys, numba
from snake_gym.threads import threads_for
sys.platform = "darwin"
print(threads_for({LARGE}), numba.threading_layer())
"""
    assert run_python(code, tmp_path, NUMBA_NUM_THREADS="2") in (["2", "workqueue"], ["2", "tbb"])


@pytest.fixture
def clock(monkeypatch):
    """Four cores, and a clock that moves only when told to."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(threads, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(threads, "started_numba", lambda: SimpleNamespace(get_num_threads=lambda: 4))
    monkeypatch.setattr(threads, "_resting_until", 0.0)
    return clock


def test_serial_nests_and_ends_on_an_error(clock):
    with pytest.raises(KeyError), serial():
        with serial():
            assert threads_for(LARGE) == 1
        assert threads_for(LARGE) == 1
        raise KeyError
    assert threads_for(LARGE) == 4


def test_threads_rest_after_a_stall(clock):
    def work(seconds):
        clock.now += seconds

    for seconds in (0.0002, 0.0005):
        run_threaded(work, LARGE, seconds)
        assert threads_for(LARGE) == 4
    run_threaded(work, LARGE, 0.004)
    assert threads_for(LARGE) == 1
    clock.now += 1
    assert threads_for(LARGE) == 4
