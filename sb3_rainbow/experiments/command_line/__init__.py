"""What the ``snake-rainbow`` commands do, once :mod:`sb3_rainbow.experiments.cli` has parsed them."""
