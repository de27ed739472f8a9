"""Which errors are the user's to mend, and how they are shown."""

import sys
import traceback

import gymnasium as gym

BAD_INPUT_STATUS = 2
USER_ERRORS = (ValueError, TypeError, OSError, ImportError, MemoryError, FloatingPointError, gym.error.Error)
_NOT_THE_USERS = {
    *sys.stdlib_module_names,
    *("snake_gym", "sb3_rainbow", "gymnasium", "stable_baselines3", "sb3_contrib"),
    *("torch", "numpy", "numba", "cloudpickle", "filelock"),
}


def _passed_through_users_code(error: BaseException) -> bool:
    """Whether it, or an error that led to it, did."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in _NOT_THE_USERS:
            return True
    earlier = error.__cause__ if error.__suppress_context__ else error.__context__
    return earlier is not None and _passed_through_users_code(earlier)


def report(error: BaseException) -> None:
    """One line, after the traceback if that shows a line of the user's own."""
    if _passed_through_users_code(error):
        traceback.print_exception(error)
    print(f"snake-rainbow: error: {str(error) or type(error).__name__}", file=sys.stderr)
