"""``python -m sb3_rainbow.experiments``: the ``snake-rainbow`` command, where pip's scripts are not on the path."""

import sys

from sb3_rainbow.experiments.cli import main

if __name__ == "__main__":
    sys.exit(main())
