"""A table's scan has a row for each column, in which that column alone may change."""

from dataclasses import replace
from functools import partial

import torch

from jostle.domains.tables.threat import TableThreat
from jostle.engine.objectives import Smallest, WithinRadius
from jostle.errors import InputError
from jostle.problem.problem import BuildProblem, Problem, ScannedThreat

_GROUP = "Each column alone"
_HELD = {"fixed": True, "radius_from": "held while another column is scanned"}


def scanned_columns(problem: Problem, build: BuildProblem) -> list[ScannedThreat]:
    """The members of a one-hot group are one row. A computed column has none, and follows the others."""
    threat, columns = problem.threats[0], problem.searched[0]["columns"]
    assert isinstance(threat, TableThreat)
    units, rows = threat.constraints.units(len(columns)).tolist(), []
    for unit in sorted(set(units) - {-1}):
        members = [position for position, other in enumerate(units) if other == unit]
        name = " | ".join(columns[position]["name"] for position in members)
        rows.append(ScannedThreat(name, name, _GROUP, partial(_with_only, build, members)))
    return rows


def _with_only(build: BuildProblem, members: list[int]) -> Problem:
    problem = build()
    threat, columns = problem.threats[0], problem.searched[0]["columns"]
    assert isinstance(threat, TableThreat)
    if all(columns[position]["fixed"] for position in members):
        raise InputError(f"It may not change ({columns[members[0]]['radius_from']}).")
    moves = torch.zeros_like(threat.eps, dtype=torch.bool)
    moves[:, members] = True
    is_measured = threat.scaled is not None and bool((threat.scaled & moves).any())
    held = [one if place in members or one["computed"] else one | _HELD for place, one in enumerate(columns)]
    return replace(
        problem,
        threats=(replace(threat, eps=threat.eps.where(moves, 0), scaled=moves if is_measured else None),),
        objective=Smallest() if is_measured else WithinRadius(),
        searched=[problem.searched[0] | {"columns": held}],
    )
