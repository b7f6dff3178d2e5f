"""Follow gradients to the nearest point of the decision boundary. docs/method.md explains it."""

from jostle.attacks.gradient.descent.rounds import QUICK, STANDARD, SURVEY, THOROUGH, DescentRound
from jostle.attacks.gradient.descent.search import method

__all__ = ["QUICK", "STANDARD", "SURVEY", "THOROUGH", "DescentRound", "method"]
