"""The domains. They are asked in this order, so the more particular ones come first."""

from jostle.domains.arrays.domain import Arrays
from jostle.domains.pictures.domain import Pictures
from jostle.domains.tables.domain import Tables
from jostle.domains.text.domain import Texts
from jostle.problem.problem import Domain

DOMAINS: dict[str, type[Domain]] = {domain.name: domain for domain in (Texts, Pictures, Tables, Arrays)}
