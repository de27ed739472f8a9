"""Envs: the description of a task, and the adapter from Gymnasium's vector envs to SB3's."""

from sb3_rainbow.envs.adapter import GymnasiumVecEnv
from sb3_rainbow.envs.describing import task_of
from sb3_rainbow.envs.layers import innermost
from sb3_rainbow.envs.making import make_single_env, make_vector_env, names_its_outcomes
from sb3_rainbow.envs.task import Task

__all__ = [
    "GymnasiumVecEnv",
    "Task",
    "innermost",
    "make_single_env",
    "make_vector_env",
    "names_its_outcomes",
    "task_of",
]
