"""What the probes and attacks have shown, for one shard or pooled over many.

Evidence is plain JSON. Each entry maps an input's index to a measurement, or counts something, so pooling is a union
or a sum.
"""

from collections.abc import Iterable
from typing import Any

Evidence = dict[str, Any]


def pool(parts: Iterable[Evidence]) -> Evidence:
    pooled: Evidence = {}
    for part in parts:
        for name, value in part.items():
            if isinstance(value, dict):
                pooled.setdefault(name, {}).update(value)
            elif isinstance(value, str):
                pooled[name] = value
            else:
                pooled[name] = pooled.get(name, 0) + value
    return pooled


def measured(evidence: Evidence, name: str) -> dict[int, float]:
    return {int(index): value for index, value in evidence.get(name, {}).items()}
