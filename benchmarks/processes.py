"""Measurements that need another interpreter: a peer's, or a fresh one of ours."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
MISSING = "missing"


def last_number(*arguments: object, python: Path | str = sys.executable, **environment: str) -> float:
    command = [str(python), *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def peer(environment: str, function: str) -> float | str:
    """What ``function`` of benchmarks/peers.py measures, in the virtual environment that ``make peers`` built."""
    python = ROOT / "benchmarks" / ".peers" / environment / "bin" / "python"
    return last_number("-m", "benchmarks.peers", function, python=python) if python.exists() else MISSING
