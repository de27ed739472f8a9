import os
import subprocess
import sys
import time

# A shell's background jobs inherit an ignored Ctrl-C, so its handler is put back.
PROGRAM = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
from sb3_rainbow.experiments.cli import main
sys.exit(main())
"""


def start(*arguments):
    command, one_thread = [sys.executable, "-c", PROGRAM, *map(str, arguments)], os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=one_thread)


def wait_until(condition, process, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.02)
