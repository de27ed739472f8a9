"""A user's classes may be annotated with names that only a type checker imports."""

from typing import TYPE_CHECKING

from sb3_rainbow.common.checks import parameters_of
from sb3_rainbow.evaluation.game_batch import uses_masks

if TYPE_CHECKING:
    from decimal import Decimal


class Annotated:
    def __init__(self, width: Decimal):
        pass

    def predict(self, observation, action_masks: Decimal):
        pass


def test_signatures_are_read_without_their_annotations():
    assert parameters_of(Annotated) == {"width"}
    assert uses_masks(Annotated(1), env_has_masks=True)
