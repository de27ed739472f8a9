"""What the wrappers that serve training have in common."""

import copy
from typing import Any, ClassVar

from gymnasium.vector import VectorEnv, VectorWrapper

from snake_gym.batch import batch_of

Step = tuple[Any, Any, Any, Any, dict[str, Any]]


class TrainingWrapper(VectorWrapper):
    """A wrapper of the native vector env that changes how an agent trains, and not the game that it is judged on."""

    training_only = True
    _carried: ClassVar[tuple[str, ...]] = ()  # The attributes that change as it runs.

    def __init__(self, env: VectorEnv) -> None:
        batch_of(env)
        super().__init__(env)
        self.fresh_observations = getattr(env, "fresh_observations", False)

    def get_state(self) -> tuple[Any, ...]:
        """A copy of everything that decides what happens next, here and in the layers below."""
        return self._stateful_below().get_state(), *(copy.deepcopy(getattr(self, name)) for name in self._carried)

    def set_state(self, state: tuple[Any, ...]) -> None:
        if not isinstance(state, tuple) or len(state) != 1 + len(self._carried):
            raise ValueError(f"This is not a state of {type(self).__name__}: pass what its get_state() returned.")
        self._stateful_below().set_state(state[0])
        vars(self).update(zip(self._carried, copy.deepcopy(state[1:]), strict=True))

    def _stateful_below(self) -> Any:
        env: Any = self.env
        while not hasattr(env, "get_state"):
            env = env.env
        return env


def outcomes_and_scores(info: dict[str, Any]) -> tuple[Any, Any]:
    """Those of the games that a step ended, in any autoreset mode. The other games' entries mean nothing."""
    final = info.get("final_info", info)
    return final["outcome"], final["score"]
