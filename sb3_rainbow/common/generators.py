"""The global random generators, together: Python's, numpy's, and torch's on the CPU and on an accelerator in use."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th


def _accelerator_states() -> dict[str, np.ndarray]:
    states: dict[str, np.ndarray] = {}
    if th.cuda.is_initialized():
        states |= {f"cuda:{index}": state.numpy() for index, state in enumerate(th.cuda.get_rng_state_all())}
    if th.backends.mps.is_available():
        states["mps"] = th.mps.get_rng_state().numpy()
    return states


def get_state() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(), th.get_rng_state().numpy(), _accelerator_states()


def set_state(python: Any, numpy: Any, torch: np.ndarray, accelerators: dict[str, np.ndarray] | None = None) -> None:
    random.setstate(python)
    np.random.set_state(numpy)
    th.set_rng_state(th.tensor(torch))
    for name in (accelerators or {}).keys() & _accelerator_states().keys():
        device = th.device(name)
        th.get_device_module(device).set_rng_state(th.tensor((accelerators or {})[name]), device)


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    th.manual_seed(seed)


@contextmanager
def restored(seed: int | None = None) -> Iterator[None]:
    """Whatever is drawn inside, from ``seed`` if one is given, leaves no trace outside."""
    state = get_state()
    try:
        if seed is not None:
            seed_all(seed)
        yield
    finally:
        set_state(*state)
