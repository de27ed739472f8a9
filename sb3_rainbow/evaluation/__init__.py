"""Playing seeded games, and reporting their scores."""

from sb3_rainbow.evaluation.callback import EvaluationCallback
from sb3_rainbow.evaluation.playing import evaluate
from sb3_rainbow.evaluation.scores import Evaluation, Games
from sb3_rainbow.evaluation.time_limits import DEFAULT_MAX_STEPS

__all__ = ["DEFAULT_MAX_STEPS", "Evaluation", "EvaluationCallback", "Games", "evaluate"]
