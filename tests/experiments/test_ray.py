"""A real two-node Ray cluster. Ray probes outside addresses, so it runs in a namespace that has only loopback."""

import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

STUDY = """
seeds = 2
[settings]
env = "checks_its_gpus:Snake-6x6-v0"
n_envs = 16
steps = 16000
checkpoint_every = 1600
eval_games = 4
validations = 0
batch_size = 16
[variants.a]
"""
MODULE = """
import os, sys
assert "worker" not in sys.argv[0] or os.environ["CUDA_VISIBLE_DEVICES"] == "-1"
"""
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def can_isolate():
    return shutil.which("unshare") and shutil.which("ip") and subprocess.run([*ISOLATED, "true"]).returncode == 0


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray")
def test_a_killed_worker_costs_no_run(tmp_path):
    if not can_isolate():
        pytest.skip("needs a network namespace")
    environment = os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    environment["HOME"] = str(tmp_path)  # Where Ray keeps its token.
    environment["RAY_worker_niceness"] = "0"  # At the default of 15, tests that run beside this one starve it.
    command = [*ISOLATED, sys.executable, __file__]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr


def inside_the_namespace():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    from processes import start, wait_until
    from ray.cluster_utils import Cluster

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RAY_TMPDIR"] = scratch
        node = {"num_cpus": 1, "object_store_memory": 10**8, "node_ip_address": "127.0.0.1"}
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        cluster.add_node(**node)
        Path("study.toml").write_text(STUDY)
        Path("checks_its_gpus.py").write_text(MODULE)
        study = start("study", "study.toml", "--out", "out", "--ray", cluster.address, "--device", "cpu")
        runs = [Path("out/a/seed-0"), Path("out/a/seed-1")]
        wait_until(lambda: all((run / "checkpoint.zip").exists() for run in runs), study)
        trainers = [each for each in psutil.process_iter(["cmdline"]) if "studies.worker" in str(each.info["cmdline"])]
        assert len(trainers) == 2
        assert not any(file.path.startswith(str(Path.cwd() / "out")) for each in trainers for file in each.open_files())
        trainers[0].parent().kill()
        output = study.communicate()[0]
        cluster.shutdown()

    assert study.returncode == 0, output
    starts = sorted(int((run / "output.txt").read_text().split()[3]) for run in runs)
    assert starts[0] == 0 and starts[1] >= 1600, starts
    assert all((run / "model.zip").exists() and not (run / "checkpoint.zip").exists() for run in runs)
    assert "2 of 2 runs finished" in Path("out/report.md").read_text()


if __name__ == "__main__":
    inside_the_namespace()
