"""A buffer's contents as plain values, which is how they are saved and handed to a buffer of another size."""

from typing import Any

import numpy as np

_BY_STEP = ("observations", "actions", "rewards", "endings", "has_spare", "masks")


def copy_rows(source: Any, out: np.ndarray) -> None:
    """Fill the first rows of ``out``.

    :param source: an array, or one that is still on disk and can be read straight into its place
    """
    if hasattr(source, "read_into"):
        source.read_into(out[: len(source)])
    else:
        out[: len(source)] = source


def resized(contents: dict[str, Any], steps: int) -> dict[str, Any]:
    """The newest contents that fit, laid out for a ring of ``steps`` vector steps."""
    filled, n_envs = contents["rewards"].shape
    is_in_order = contents["pos"] == filled
    if filled == steps or (is_in_order and filled < steps):
        return contents | {"pos": contents["pos"] % steps}

    oldest_first = np.roll(np.arange(filled), -contents["pos"])
    kept = oldest_first[-steps:]
    new = {name: contents[name][kept] for name in _BY_STEP if name in contents}
    new["pos"] = len(kept) % steps
    final_numbers = contents["has_spare"].cumsum().reshape(filled, n_envs) - 1
    new["spares"] = contents["spares"][final_numbers[kept][new["has_spare"]]]
    if "priorities" in contents:
        masses = contents["priorities"]["masses"].reshape(filled, n_envs)
        new["priorities"] = contents["priorities"] | {"masses": masses[kept].ravel()}
    return contents | new
