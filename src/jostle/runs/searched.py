"""The threat as it is searched, as plain values for the report."""

import torch
from torch import Tensor

from jostle.data.table_threat import ColumnLimits
from jostle.evaluation.distances import finite
from jostle.problem.problem import Problem
from jostle.report.report import SearchedColumn, SearchedThreat
from jostle.runs.table_facts import constraints_in_words
from jostle.threats import Threat
from jostle.threats.reach import grid_steps


def searched(problem: Problem) -> list[SearchedThreat]:
    """One entry for each radius."""
    if not problem.table:
        return [_of_arrays(threat) for threat in problem.threats]
    tied = constraints_in_words(problem)
    return [SearchedThreat(norm="linf", columns=list(map(_of_column, limits))) | tied for limits in problem.columns]


def _of_column(limits: ColumnLimits) -> SearchedColumn:
    return SearchedColumn(
        name=limits.name,
        kind=limits.kind,
        fixed=limits.fixed,
        radius=None if limits.radius is None else float(limits.radius),
        radius_from=limits.radius_from,
        bounds=None if limits.bounds is None else [finite(end) for end in limits.bounds],
        bounds_from=limits.bounds_from,
        categories=limits.categories,
        increase_only=limits.increase_only,
        decrease_only=limits.decrease_only,
        one_hot=limits.one_hot,
        computed=limits.computed,
    )


def _of_arrays(threat: Threat) -> SearchedThreat:
    free = threat.mask & (threat.eps > 0) & (threat.lower < threat.upper)

    def ends(values: Tensor) -> list[float | None]:
        values, chosen = torch.broadcast_tensors(values, free)
        return [finite(float(end)) for end in values[chosen].aminmax()] if chosen.any() else [0.0, 0.0]

    described = SearchedThreat(
        norm=threat.norm,
        radius=ends(threat.eps),
        bounds=[finite(float(threat.lower.min())), finite(float(threat.upper.max()))],
        fixed_share=1 - float(free.double().mean()),
    )
    if (steps := grid_steps(threat)) is not None:
        described["steps"] = ends(steps)
        described["step"] = 1 / float(threat.density.max())
        described["levels"] = round(float(((threat.upper - threat.lower) * threat.density).max())) + 1
        if threat.norm == "linf" and threat.eps.isfinite().all():
            described["radius"] = ends(steps / threat.density)
    return described
