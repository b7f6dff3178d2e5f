"""The threat of a run with no radius: all that the bounds allow."""

import math
from dataclasses import replace
from typing import Any

import torch

from jostle.data.source import Source
from jostle.threats import BallThreat
from jostle.threats.from_keywords import ball_threat

_REACH = 10  # So many times the data's range stands in for an infinite bound.
_VALUES_AT_ONCE = 2**22


def unlimited_threat(source: Source, norm: str, limits: dict[str, Any]) -> tuple[BallThreat, str]:
    """Return the threat, with a note if a bound had to be chosen. `limits` are keywords of `ball_threat`."""
    example = source.read(0, 1)
    threat = ball_threat((source.count, *example.shape[1:]), example.dtype, 0, norm, **limits)
    threat, note = replace(threat, eps=torch.full_like(threat.eps, math.inf)), ""
    if source.count and not (threat.upper - threat.lower).isfinite().all():
        rows = max(1, _VALUES_AT_ONCE // example.numel())
        parts = (source.read(start, start + rows) for start in range(0, source.count, rows))
        largest = max(float(part.double().nan_to_num(0, 0, 0).abs().max()) for part in parts)
        reach = _REACH * (largest * float(threat.std.max()) + float(threat.mean.abs().max())) or _REACH
        lower, upper = threat.lower.nan_to_num(neginf=-reach), threat.upper.nan_to_num(posinf=reach)
        threat = replace(threat, lower=lower, upper=upper)
        note = f"Where there is no bound, the search went as far as ±{reach:.4g}."
    return threat, note
