"""Decide inputs of a tree ensemble: by a cheap bound, then by a greedy search, then by the solver."""

import time

import numpy as np
import torch
from torch import Tensor

from jostle.goals.aim import Aim
from jostle.proofs.claims import NoProof, Verdicts
from jostle.proofs.estimators.choices import Choices
from jostle.proofs.estimators.constrained import allowed_near, as_constrained, without_constraints
from jostle.proofs.estimators.ensemble import Ensemble
from jostle.proofs.estimators.features import PipelineFeatures
from jostle.proofs.estimators.greedy import climb
from jostle.proofs.estimators.inputs import Array, as_matrix
from jostle.proofs.estimators.partition import Partition, ReachedLeaves, reach_of
from jostle.proofs.estimators.ragged import run_starts
from jostle.proofs.estimators.row_program import TOLERANCE
from jostle.proofs.estimators.tree_program import solve
from jostle.spaces.ball import Ball
from jostle.spaces.linf import LinfBall

_NODES_AT_ONCE = 2**22  # This counts over all the rows of a batch, and all classes.
_MOST_ROWS = 128  # A batch's arrays then stay in the cache.
_QUANTUM = 2.0**-8  # Votes that are multiples of this add up exactly.
_CLEAR = 0.01  # No rounding undoes such a lead.
_DEPTH = 1.0  # A counter-example with this lead, in log-odds or votes, is deep enough.


def require_box(space: type[Ball], model: str) -> None:
    if not issubclass(space, LinfBall):
        raise NoProof(f"the norm {space.name} is not covered for {model}")


class TreeProver:
    def __init__(self, ensemble: Ensemble, features: PipelineFeatures, aim: Aim) -> None:
        self._partition, self._aim, self._base = Partition(ensemble, features), aim, ensemble.base
        self._nodes = nodes = self._partition.nodes
        self._slack = ensemble.slack
        # A tie counts as a small win or loss. A leaf that may round gets a bonus that outweighs both.
        tie = 2 * (ensemble.slack + TOLERANCE)
        self._tie = tie if ensemble.exact and tie < _QUANTUM / 2 else 0.0
        self._bonus = 2 * self._tie * (nodes.values % _QUANTUM != 0).any(1)

    def margins(self, points: Tensor, labels: Tensor) -> Tensor:
        scores = torch.cat([torch.from_numpy(self.scores(as_matrix(part))) for part in points.split(1024)])
        return self._aim.margin(scores, labels.cpu()).to(points.device)

    def decide(self, region: Ball, labels: Tensor, seconds: float) -> Verdicts:
        require_box(type(region), "trees")
        proved = np.zeros(len(labels), bool)
        points = np.full(as_matrix(region.clean).shape, np.nan)
        size = min(_MOST_ROWS, max(1, _NODES_AT_ONCE // self._nodes.values.size))
        for start in range(0, len(labels), size):
            rows = np.arange(start, min(start + size, len(labels)))
            index = torch.from_numpy(rows)
            proved[rows], points[rows] = self._decide(region[index], labels[index].cpu().numpy(), seconds)
        shaped = torch.from_numpy(points).to(region.clean).reshape(region.clean.shape)
        return Verdicts(torch.from_numpy(proved).to(shaped.device), shaped)

    def scores(self, matrix: Array) -> Array:
        leaves = reach_of(self._partition, matrix, matrix).leaf_node.reshape(len(matrix), -1)
        return np.asarray(self._nodes.by_class(self._nodes.values[leaves], len(self._base)) + self._base)

    def _gains(self, leaves: Array, labels: Array | int, rivals: Array | int) -> Array:
        """Return what each leaf adds to the attacker's lead in the contest of the label with the rival."""
        lead = self._nodes.value_for(leaves, rivals) - self._nodes.value_for(leaves, labels)
        return np.asarray(self._aim.sign * lead + self._bonus[leaves])

    def _most_gained(self, reach: ReachedLeaves, labels: Array) -> Array:
        """Return the attacker's gain in the contest with each class, if every tree gave its best leaf for it."""
        nodes, leaves = self._nodes, reach.leaf_node
        from_label = self._bonus[leaves] - self._aim.sign * nodes.value_for(leaves, labels[reach.leaf_row])
        from_both = from_label[:, None] + self._aim.sign * nodes.values[leaves]
        trees = np.flatnonzero(run_starts(reach.leaf_row * len(nodes.roots) + nodes.tree[leaves]))
        shape = len(labels), len(nodes.roots), -1
        # A tree gains from the label alone against the classes that it does not add to.
        alone, both = (np.maximum.reduceat(gains, trees).reshape(shape) for gains in (from_label, from_both))
        return np.asarray(alone.sum(1) + nodes.by_class(both - alone, len(self._base)))

    def _leads(self, scores: Array, labels: Array) -> Array:
        """Return the attacker's lead in the contest of the label with each class."""
        return np.asarray(self._aim.sign * (scores - np.take_along_axis(scores, labels[:, None], 1)))

    def _needed(self, labels: Array) -> Array:
        """Return the least that the leaves must give for the attacker to win each contest, if rounding helps it."""
        classes = np.arange(len(self._base))
        loses_ties = self._aim.sign * np.sign(classes - labels[:, None])
        least = self._tie * loses_ties if self._tie else -self._slack
        needed = least - self._leads(np.tile(self._base, (len(labels), 1)), labels)
        return np.where(classes == labels[:, None], self._aim.sign * np.inf, needed)

    def _margins(self, scores: Array, labels: Array) -> Array:
        return self._aim.margin(torch.from_numpy(scores), torch.from_numpy(labels)).numpy()

    def _is_won(self, scores: Array, labels: Array) -> Array:
        return self._margins(scores, labels) > (0 if self._tie else self._slack)

    def _decide(self, region: Ball, labels: Array, seconds: float) -> tuple[Array, Array]:
        box, clean = without_constraints(region), as_matrix(region.clean)
        low, high = map(as_matrix, region.hull())
        reach, needed = reach_of(self._partition, low, high), self._needed(labels)
        room = self._most_gained(reach, labels) - needed
        possible = np.asarray((room >= 0).any(1) if self._aim is Aim.LEAVE else (room >= 0).all(1))

        points = np.full(clean.shape, np.nan)
        if possible.any():
            choices = Choices(self._partition, reach, box)
            points, won = self._search(region, choices, reach, room, possible, labels)
            hard = possible & ~won & (seconds > 0)
            for row in np.flatnonzero(hard).tolist():
                possible[row], point = self._solve(region, choices, reach, needed, room, row, labels, seconds)
                points[row] = points[row] if point is None else point
            if (solved := hard & possible).any() and not as_constrained(region):
                points[solved] = self._thinned(points[solved], clean[solved], labels[solved])
        points[~possible] = np.nan
        return ~possible & self._partition.inputs.within_range(low, high), points

    def _thinned(self, points: Array, clean: Array, labels: Array) -> Array:
        """The solver moves columns for no gain. Taking those back here saves a call to the model for each."""
        least = self._margins(self.scores(points), labels).clip(max=_CLEAR)
        for column in np.flatnonzero((points != clean).any(0)):
            trial = points.copy()
            trial[:, column] = clean[:, column]
            kept = self._margins(self.scores(trial), labels) >= least
            points[kept] = trial[kept]
        return points

    def _search(
        self, region: Ball, choices: Choices, reach: ReachedLeaves, room: Array, possible: Array, labels: Array
    ) -> tuple[Array, Array]:
        """Return a point for each row, and whether it meets the goal. The most promising contest is tried first."""
        points = choices.value[choices.clean].reshape(len(labels), -1)
        scores = self.scores(points)
        leads, won = self._leads(scores, labels), self._is_won(scores, labels)
        highest, constrained = np.full(len(labels), -np.inf), as_constrained(region)
        cap = constrained.max_changed if constrained else None
        for rivals in (-self._aim.sign * room).argsort(1).T[:-1]:
            contest = np.arange(len(labels)), rivals
            searched = possible & ~won & (room[contest] >= 0)
            if not searched.any():
                break
            leaves = np.flatnonzero(searched[reach.leaf_row] & (reach.leaf_branch >= 0))
            wanted = np.where(searched, _DEPTH - leads[contest], 0)
            owners = reach.leaf_row[leaves]
            gains = self._gains(reach.leaf_node[leaves], labels[owners], rivals[owners])
            options = climb(choices, leaves, gains, wanted, cap)
            rows = np.flatnonzero(searched)
            found = allowed_near(region, choices.value[options].reshape(points.shape))[rows]
            scores = self.scores(found)
            margins = self._margins(scores, labels[rows])
            better = margins > highest[rows]
            points[rows[better]], highest[rows[better]] = found[better], margins[better]
            won[rows] = self._is_won(scores, labels[rows])
        return points, won

    def _solve(
        self,
        region: Ball,
        choices: Choices,
        reach: ReachedLeaves,
        needed: Array,
        room: Array,
        row: int,
        labels: Array,
        seconds: float,
    ) -> tuple[bool, Array | None]:
        """Return whether the goal may still be possible, and the solver's point."""
        deadline = time.monotonic() + seconds
        leaves = np.arange(*reach.leaf_row.searchsorted([row, row + 1]))
        is_open = reach.leaf_branch[leaves] >= 0
        settled, leaves = reach.leaf_node[leaves[~is_open]], leaves[is_open]
        if not len(leaves):
            return True, None  # Only one score can be reached, and it lies within rounding of a tie.
        trees = self._nodes.tree[reach.leaf_node[leaves]]
        rivals = [rival for rival in (-room[row]).argsort() if rival != labels[row] and room[row, rival] >= 0]
        possible, point, own = False, None, region[torch.tensor([row])]
        for contests in [[rival] for rival in rivals] if self._aim is Aim.LEAVE else [rivals]:
            if (left := deadline - time.monotonic()) <= 0:
                return True, point
            gains = (self._gains(reach.leaf_node[leaves], labels[row], rival) for rival in contests)
            missing = needed[row, contests] - [self._gains(settled, labels[row], rival).sum() for rival in contests]
            solution = solve(choices, row, leaves, trees, gains, missing, left, as_constrained(own))
            possible |= not solution.impossible
            if solution.point is not None:
                point = allowed_near(own, solution.point[None])[0]
                if self._is_won(self.scores(point[None]), labels[[row]])[0]:
                    break
        return possible, point
