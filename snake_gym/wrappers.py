"""What the wrappers that serve training have in common."""

import copy
from typing import Any, ClassVar

from gymnasium.vector import VectorEnv, VectorWrapper

from snake_gym.batch import batch_of

Step = tuple[Any, Any, Any, Any, dict[str, Any]]


class TrainingWrapper(VectorWrapper):
    """A wrapper of the native vector env that changes how an agent trains, and not the game that it is judged on.

    Its *state* resumes the games in play exactly. Its *progress* is only what it has learned or counted, which is
    small, and carries training on with new games.
    """

    training_only = True
    _carried: ClassVar[tuple[str, ...]] = ()  # The attributes that change as it runs.

    def __init__(self, env: VectorEnv) -> None:
        batch_of(env)
        super().__init__(env)
        self.fresh_observations = getattr(env, "fresh_observations", False)

    def get_state(self) -> tuple[Any, ...]:
        """A copy of everything that decides what happens next, here and in the layers below."""
        below = self._stateful_below().get_state()
        own = [copy.deepcopy(getattr(self, name)) for name in self._carried]
        return below, *own

    def set_state(self, state: tuple[Any, ...]) -> None:
        if not isinstance(state, tuple) or len(state) != 1 + len(self._carried):
            raise ValueError(f"This is not a state of {type(self).__name__}: pass what its get_state() returned.")
        below, *own = state
        self._stateful_below().set_state(below)
        for name, value in zip(self._carried, own, strict=True):
            setattr(self, name, copy.deepcopy(value))

    def get_progress(self) -> dict[str, Any]:
        """How far this wrapper has come, without the games or the layers below."""
        return {name.lstrip("_"): copy.deepcopy(getattr(self, name)) for name in self._carried}

    def set_progress(self, progress: dict[str, Any]) -> None:
        """Carry on from what :meth:`get_progress` gave. Call it before the first reset."""
        for name in self._carried:
            setattr(self, name, copy.deepcopy(progress[name.lstrip("_")]))

    def _stateful_below(self) -> Any:
        env: Any = self.env
        while not hasattr(env, "get_state"):
            env = env.env
        return env


def final_info(info: dict[str, Any]) -> dict[str, Any]:
    """The info of the games that a step ended, in any autoreset mode. The other games' entries mean nothing."""
    return info.get("final_info", info)
