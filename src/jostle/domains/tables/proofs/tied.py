"""What the provers need where constraints tie a table's columns together. Any other region passes through."""

import numpy as np
import torch

from jostle.domains.tables.proofs.row_program import Affine, RowProgram, constant, total
from jostle.domains.tables.rules.constraints import Constraints, Room
from jostle.domains.tables.space import TableBox, constraints_of
from jostle.extras import require
from jostle.proofs.estimators.inputs import Array
from jostle.proofs.estimators.program import TOLERANCE, Solution, is_infeasible
from jostle.spaces.ball import Ball

_GAP = 0.05  # a counter-example this near the best is deep enough


def enclosing_box(region: Ball) -> Ball:
    return region.enclosing_box() if isinstance(region, TableBox) and region.constraints else region


def allowed_near(region: Ball, points: Array) -> Array:
    return region.project(torch.from_numpy(points)).numpy() if constraints_of(region) else points


def ties_of(region: Ball) -> tuple[Constraints, Room] | None:
    """For the region of a single row."""
    if not isinstance(region, TableBox) or not region.constraints:
        return None
    return region.constraints, region.enclosing_box().room[0]


def solve_linear(
    tied: tuple[Constraints, Room], slopes: Array, parts: dict[int, Array], needed: Array, seconds: float
) -> Solution:
    """Can one allowed row gain what is `needed` in every contest?

    `slopes` and `parts`, which are for each category of some columns, have a row for each contest.
    """
    optimize, program = require("scipy.optimize", "tables"), RowProgram(*tied)
    clean, gains = program.room.clean, list[Affine]()
    for contest, least in enumerate(needed):
        each = [
            program.by_category(column, parts[column][contest] - parts[column][contest, int(clean[column])])
            if column in parts
            else Affine(weights=program.value(column).weights) * float(slopes[contest, column])
            for column in program.changed
        ]
        gains.append(total(each))
        program.require(constant(least - TOLERANCE) - gains[-1])
    if not program.whole:
        return Solution()
    costs, gain = np.zeros(len(program.whole)), total(gains).weights
    costs[list(gain)] = [-weight for weight in gain.values()]
    result = optimize.milp(
        costs / (np.abs(costs).max() or 1),
        integrality=program.whole,
        bounds=optimize.Bounds(program.lowest, program.highest),
        constraints=[program.limits()],
        options={"time_limit": seconds, "mip_rel_gap": _GAP},
    )
    return Solution(impossible=is_infeasible(result)) if result.x is None else Solution(point=program.cells(result.x))
