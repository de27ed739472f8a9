"""What each transition's return should be, by the networks' own account of the state that it leads to."""

from sb3_rainbow.targets.base import Batch, Networks, Target, backed_up, of_actions
from sb3_rainbow.targets.munchausen import Munchausen
from sb3_rainbow.targets.q_learning import DoubleQ, MaxQ

__all__ = ["TARGETS", "Batch", "DoubleQ", "MaxQ", "Munchausen", "Networks", "Target", "backed_up", "of_actions"]

TARGETS: dict[str, type[Target]] = {"max_q": MaxQ, "double_q": DoubleQ, "munchausen": Munchausen}
