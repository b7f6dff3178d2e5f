"""Which attack gets the next query, and what the results mean."""

from jostle.evaluation.evaluate import evaluate
from jostle.evaluation.report import Report

__all__ = ["Report", "evaluate"]
