"""What an attacker may change."""

from jostle.threats.ball import BallThreat
from jostle.threats.threat import Threat

__all__ = ["BallThreat", "Threat"]
