"""What an attacker may change."""

from jostle.threats.region import Region
from jostle.threats.table import TableThreat
from jostle.threats.threat import Threat

# By the names under which run folders store them.
THREATS: dict[str, type[Threat]] = {threat.kind: threat for threat in (Threat, TableThreat)}

__all__ = ["THREATS", "Region", "TableThreat", "Threat"]
