"""Checking RainbowDQN's hyperparameters."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from sb3_rainbow import checks

# Defaults that depend on the number of envs, and so are derived again when that changes.
PACING = ("buffer_size", "learning_starts", "batch_size", "train_freq", "gradient_steps")

_SB3_NAMES = {
    "target_update_interval": "SB3's counts transitions, and target_update_gradient_steps counts updates",
    "optimize_memory_usage": "the buffer always stores each observation once",
}


def _optional(check: Callable[[str, Any], Any]) -> Callable[[str, Any], Any]:
    return lambda name, value: None if value is None else check(name, value)


def _rate(name: str, value: Any) -> Any:
    return value if callable(value) else checks.number(name, value, 0)


def _train_freq(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) == 2:
        return checks.whole_number(name, value[0], 1), value[1]
    return checks.whole_number(name, value, 1)


_count, _fraction = partial(checks.whole_number, low=1), partial(checks.number, low=0, high=1)
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "learning_rate": _rate,
    "train_freq": _train_freq,
    "learning_starts": partial(checks.whole_number, low=0),
    "gradient_steps": partial(checks.whole_number, low=-1),
    "n_atoms": partial(checks.whole_number, low=2),
    "tau": partial(checks.positive_number, high=1),
    "alpha": partial(checks.number, low=0),
    "max_grad_norm": checks.positive_number,
    "seed": _optional(partial(checks.whole_number, low=0)),
    **dict.fromkeys(("buffer_size", "batch_size", "n_steps", "target_update_gradient_steps"), _count),
    **dict.fromkeys(("gamma", "beta_initial", "exploration_fraction"), _fraction),
    **dict.fromkeys(("exploration_initial_eps", "exploration_final_eps"), _fraction),
    **dict.fromkeys(("double", "dueling", "noisy", "distributional", "prioritized", "cuda_graph"), checks.switch),
    **dict.fromkeys(("v_min", "v_max"), _optional(checks.number)),
    **dict.fromkeys(("beta_anneal_steps", "planned_timesteps"), _optional(_count)),
}
NAMES = tuple(_CHECKS)


def checked(values: Mapping[str, Any]) -> dict[str, Any]:
    """The hyperparameters among ``values``, each checked and in its proper type."""
    return {name: check(name, values[name]) for name, check in _CHECKS.items() if name in values}


def refuse_unknown(given: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = _SB3_NAMES.get(name) or (f"did you mean {close[0]!r}?" if close else "see docs/rainbow.md")
            raise TypeError(f"RainbowDQN has no hyperparameter {name!r}: {hint}")
