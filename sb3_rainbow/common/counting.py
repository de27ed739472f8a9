"""Things that are due every so many steps, where a count grows by several at a time."""


def passes_a_multiple(before: int, after: int, period: int) -> bool:
    """Whether a count that has gone from ``before`` to ``after`` has reached a new multiple of ``period``."""
    return after // period > before // period
