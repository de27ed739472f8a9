"""python -m benchmarks [NAME ...]: measure, print, and save to benchmarks/results. Keep the machine quiet."""

import argparse
import importlib
import json
import multiprocessing
import os
import platform
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

from benchmarks.processes import ROOT

NAMES = (
    *("env", "replay", "learner", "one_env", "breakdown", "host", "features", "gpu"),
    *("solvers", "agents", "tasks", "pong_probe"),
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(NAMES)} or plot (default: all)")
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks" / "results")
    options = parser.parse_args()
    if unknown := set(options.names) - {*NAMES, "plot"}:
        parser.error(f"there is no benchmark {unknown.pop()!r}")
    options.out.mkdir(parents=True, exist_ok=True)
    machine = {"cores": os.cpu_count(), "python": platform.python_version()}
    machine |= {package: version(package) for package in ("torch", "numba")}
    for name in options.names or (*NAMES, "plot"):
        if name == "plot":
            importlib.import_module("benchmarks.plot").draw(options.out, ROOT / "docs" / "images" / "performance.png")
            continue
        # A process each, since benchmarks set thread counts and measure memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            measured = pool.submit(importlib.import_module(f"benchmarks.{name}").measure).result()
        results = json.loads(json.dumps(measured), parse_float=lambda text: float(f"{float(text):.6g}"))
        print(name, json.dumps(results, indent=1), flush=True)
        if results != {"card": "missing"}:
            (options.out / f"{name}.json").write_text(json.dumps({"machine": machine, "results": results}) + "\n")


if __name__ == "__main__":
    main()
