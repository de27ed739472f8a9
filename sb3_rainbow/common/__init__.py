"""Checks, files, threads and compiling: what every other part may use."""
