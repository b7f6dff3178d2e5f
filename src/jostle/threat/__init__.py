"""What an attacker may change."""

from jostle.threat.region import Region
from jostle.threat.threat import Threat

__all__ = ["Region", "Threat"]
