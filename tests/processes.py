import os
import subprocess
import sys
import time

# Like the installed script, and unlike a plain "python -c", this does not import from the current folder.
PROGRAM = [sys.executable, "-P", "-c", "import sys; from sb3_rainbow.experiments.cli import main; sys.exit(main())"]


def start(*arguments):
    command, one_thread = [*PROGRAM, *map(str, arguments)], os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=one_thread)


def wait_until(condition, process, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.02)
