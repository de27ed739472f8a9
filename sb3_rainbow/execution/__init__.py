"""Runs a function of tensors as written, as a CUDA graph, or compiled. Nothing outside this package asks which."""

from sb3_rainbow.execution.executor import Executor, repeatable_convolutions

__all__ = ["Executor", "repeatable_convolutions"]
