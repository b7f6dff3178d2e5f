"""Solve one row's open splits as a mixed-integer program (Kantchelian et al., 2016)."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jostle.extras import require
from jostle.proofs.estimators.choices import Choices
from jostle.proofs.estimators.constrained import ConstrainedBox
from jostle.proofs.estimators.inputs import Array
from jostle.proofs.estimators.row_program import (
    ALWAYS,
    TOLERANCE,
    RowProgram,
    Solution,
    constant,
    is_infeasible,
    total,
    variable,
)

_ANY_GAP = 1e30  # The solver stops at its first solution.


def solve(
    choices: Choices,
    row: int,
    leaves: Array,
    trees: Array,
    gains: Iterable[Array],
    needed: Array,
    seconds: float,
    constrained: ConstrainedBox | None,
) -> Solution:
    """Decide whether one point can reach leaves whose `gains` add up to what is `needed` against every rival.

    There is a variable for each leaf, and one for each edge between options that says if the choice lies beyond it.
    `constrained` is this row's space, if it has constraints.
    """
    optimize, sparse = require("scipy.optimize", "tables"), require("scipy.sparse", "tables")
    leaf, bar = choices.links(leaves)
    bars, bar = np.unique(bar, return_inverse=True)
    slot, start, stop = choices.bar_slot[bars], choices.bar_start[bars], choices.bar_stop[bars]
    from_edge, to_edge = start > choices.slot_starts[slot], stop < choices.slot_starts[slot + 1]
    edges = np.unique(np.append(start[from_edge], stop[to_edge]))
    count = own = len(leaves) + len(edges)
    whole, bounds, further = np.arange(count) >= len(leaves), optimize.Bounds(0, 1), []
    if constrained:
        program = constrained.row_program(taken=own)
        _link(program, choices, edges, len(leaves))
        count, whole = len(program.integrality), np.append(whole, program.integrality[own:])
        bounds, further = optimize.Bounds(program.lowest, program.highest), [program.limits()]

    def beyond(options: Array) -> Array:
        return len(leaves) + edges.searchsorted(options)

    def ones(rows: Array, columns: Array, height: int) -> Any:
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(height, count))

    distinct, tree = np.unique(trees, return_inverse=True)
    one_leaf = ones(tree, np.arange(len(leaves)), len(distinct))
    below_bar = ones(bar, leaf, len(bars))
    in_bar = ones(np.flatnonzero(from_edge), beyond(start[from_edge]), len(bars))
    in_bar -= ones(np.flatnonzero(to_edge), beyond(stop[to_edge]), len(bars))
    earlier = len(leaves) + np.flatnonzero(np.diff(choices.slot[edges]) == 0)
    pairs = np.arange(len(earlier))
    in_order = ones(pairs, earlier, len(pairs)) - ones(pairs, earlier + 1, len(pairs))
    leads = sparse.vstack([sparse.csr_array(np.pad(one, (0, count - len(leaves)))[None]) for one in gains], "csr")

    result = optimize.milp(
        -np.asarray(leads.sum(0)).ravel(),
        integrality=whole,
        bounds=bounds,
        constraints=[
            optimize.LinearConstraint(one_leaf, 1, 1),
            optimize.LinearConstraint(below_bar + in_bar, ub=from_edge.astype(float)),
            optimize.LinearConstraint(in_order, lb=0),
            optimize.LinearConstraint(leads, lb=needed - TOLERANCE),
            *further,
        ],
        options={"time_limit": seconds, "mip_rel_gap": _ANY_GAP},
    )
    if result.x is None:
        return Solution(impossible=is_infeasible(result))
    options = choices.slot_starts[row * choices.width : (row + 1) * choices.width].copy()
    is_passed = result.x[len(leaves) : own] > 0.5
    passed, ahead = edges[is_passed], edges[~is_passed]
    np.maximum.at(options, choices.slot[passed] % choices.width, passed)
    if not constrained:
        return Solution(point=choices.value[options])
    last = choices.slot_starts[row * choices.width + 1 : (row + 1) * choices.width + 1] - 1
    np.minimum.at(last, choices.slot[ahead] % choices.width, ahead - 1)
    return Solution(point=_within_options(program, result.x, choices, options, last))


def _ends(program: RowProgram, choices: Choices, options: Array) -> tuple[Array, Array]:
    """Return the least and the greatest value that each of the options allows."""
    column = choices.slot[options] % choices.width
    least, most = (
        np.maximum(choices.floor[options], program.low[column]),
        np.minimum(choices.ceiling[options], program.high[column]),
    )
    return np.where(program.whole[column], np.ceil(least), least), np.where(program.whole[column], np.floor(most), most)


def _link(program: RowProgram, choices: Choices, edges: Array, first_variable: int) -> None:
    """Count the crossing of an edge as a change, and keep each column that a constraint reads between its edges."""
    for slot in np.unique(choices.slot[edges]):
        column, own = slot % choices.width, np.flatnonzero(choices.slot[edges] == slot)
        beyond = [variable(first_variable + position) for position in own.tolist()]
        above = int(edges[own].searchsorted(choices.clean[slot], "right"))
        for crossed in [*beyond[above : above + 1], *(ALWAYS - one for one in beyond[:above][-1:])]:
            program.require(crossed - program.changed[column])
        if column in program.values:
            floors = np.append(program.low[column], _ends(program, choices, edges[own])[0])
            ceilings = np.append(_ends(program, choices, edges[own] - 1)[1], program.high[column])
            least, most = (
                total([constant(ends[0]), *(one * step for one, step in zip(beyond, np.diff(ends).tolist()))])
                for ends in (floors, ceilings)
            )
            program.require(least - program.values[column])
            program.require(program.values[column] - most)


def _within_options(program: RowProgram, solution: Array, choices: Choices, first: Array, last: Array) -> Array:
    """Return a value for each column from its `first` option to its `last`. The solver's may lie just outside."""
    cells = program.cells(solution)
    least, most = _ends(program, choices, first)[0], _ends(program, choices, last)[1]
    is_read = np.isin(np.arange(len(cells)), list(program.values))
    inner = np.where(is_read, cells.clip(least, most), choices.value[np.where(cells < least, first, last)])
    return np.where((cells >= least) & (cells <= most), cells, np.where(np.isnan(cells), choices.value[first], inner))
