"""The threat as it is searched, as plain values for the report."""

import math
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from jostle.api.problem import Problem
from jostle.threat import Threat
from jostle.threat.reach import grid_steps


def searched(problem: Problem) -> list[dict[str, Any]]:
    """One entry for each radius."""
    if not problem.table:
        return [_of_arrays(threat) for threat in problem.threats]
    blank = dict.fromkeys(("radius", "steps", "levels", "bounds", "fixed_share"))
    return [{"norm": "linf", **blank, "columns": [_of_column(one) for one in limits]} for limits in problem.columns]


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None  # JSON has no infinity


def _of_column(limits: Any) -> dict[str, Any]:
    return asdict(limits) | {"bounds": limits.bounds and [_finite(end) for end in limits.bounds]}


def _of_arrays(threat: Threat) -> dict[str, Any]:
    free = threat.mask & (threat.eps > 0) & (threat.lower < threat.upper)

    def ends(values: Tensor) -> list[float | None]:
        values, chosen = torch.broadcast_tensors(values, free)
        return [_finite(float(end)) for end in values[chosen].aminmax()] if chosen.any() else [0, 0]

    steps = grid_steps(threat)
    on_grid = steps is not None and threat.norm == "linf"
    return {
        "norm": threat.norm,
        "radius": ends(steps / threat.density if steps is not None and on_grid else threat.eps),
        "steps": None if steps is None else ends(steps),
        "levels": None if steps is None else round(float(((threat.upper - threat.lower) * threat.density).max())) + 1,
        "bounds": [_finite(float(threat.lower.min())), _finite(float(threat.upper.max()))],
        "fixed_share": 1 - float(free.double().mean()),
        "columns": [],
    }
