"""One row's open splits as a mixed-integer program (Kantchelian et al., 2016), solved by HiGHS."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jostle.extras import require
from jostle.proofs.estimators.choices import Choices
from jostle.proofs.estimators.inputs import Array

TOLERANCE = 2e-5  # well above the solver's own; what is needed is lowered by it, so that "infeasible" is safe
_INFEASIBLE = 2
_ANY_GAP = 1e30  # stop at the first solution


@dataclass(frozen=True)
class Solution:
    impossible: bool = False
    options: Array | None = None  # one for each of the row's slots


def solve(
    choices: Choices, row: int, leaves: Array, trees: Array, gains: Array, needed: Array, seconds: float
) -> Solution:
    """Can one point reach leaves whose `gains`, shaped (leaves, rivals), add up to what is `needed` for all rivals?

    There is a variable for each leaf, and one for each edge between options: whether the choice lies beyond it.
    """
    optimize, sparse = require("scipy.optimize", "tables"), require("scipy.sparse", "tables")
    leaf, bar = choices.links(leaves)
    bars, bar = np.unique(bar, return_inverse=True)
    slot, start, stop = choices.bar_slot[bars], choices.bar_start[bars], choices.bar_stop[bars]
    from_edge, to_edge = start > choices.slot_starts[slot], stop < choices.slot_starts[slot + 1]
    edges = np.unique(np.append(start[from_edge], stop[to_edge]))
    count = len(leaves) + len(edges)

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
    leads = np.pad(gains.T, ((0, 0), (0, len(edges))))

    result = optimize.milp(
        -leads.sum(0),
        integrality=np.arange(count) >= len(leaves),
        bounds=optimize.Bounds(0, 1),
        constraints=[
            optimize.LinearConstraint(one_leaf, 1, 1),
            optimize.LinearConstraint(below_bar + in_bar, ub=from_edge.astype(float)),
            optimize.LinearConstraint(in_order, lb=0),
            optimize.LinearConstraint(leads, lb=needed - TOLERANCE),
        ],
        options={"time_limit": seconds, "mip_rel_gap": _ANY_GAP},
    )
    if result.x is None:
        # SciPy gives a faulty model the same status.
        return Solution(impossible=result.status == _INFEASIBLE and "infeasible" in result.message)
    options = choices.slot_starts[row * choices.width : (row + 1) * choices.width].copy()
    passed = edges[result.x[len(leaves) :] > 0.5]
    np.maximum.at(options, choices.slot[passed] % choices.width, passed)
    return Solution(options=options)
