"""Playing seeded games, and reporting their scores."""

from sb3_rainbow.evaluation.callback import EvaluationCallback
from sb3_rainbow.evaluation.playing import DEFAULT_MAX_STEPS, evaluate
from sb3_rainbow.evaluation.scores import Evaluation, Games

__all__ = ["DEFAULT_MAX_STEPS", "Evaluation", "EvaluationCallback", "Games", "evaluate"]
