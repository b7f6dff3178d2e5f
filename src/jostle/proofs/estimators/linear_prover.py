"""Decide inputs of a linear model. Each column adds its own part to a lead, so the best point has a closed form."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.extras import require
from jostle.goals.aim import Aim
from jostle.proofs.claims import NoProof, Verdicts
from jostle.proofs.estimators.constrained import ConstrainedBox, allowed_near, as_constrained, without_constraints
from jostle.proofs.estimators.ensemble import DOUBLE, SINGLE
from jostle.proofs.estimators.features import PipelineFeatures, as_numbers, is_sparse
from jostle.proofs.estimators.inputs import Array, as_matrix
from jostle.proofs.estimators.read_linear import Linear
from jostle.proofs.estimators.row_program import (
    TOLERANCE,
    Expression,
    RowProgram,
    Solution,
    constant,
    is_infeasible,
    total,
)
from jostle.spaces.ball import Ball

_BLENDING_STEPS = 300
_GAP = 0.05  # The solver stops at a counter-example that is this near the best.


@dataclass(frozen=True)
class _Lead:
    """A contest sets the label against another class. This gives the attacker's lead in one, for each row."""

    head_start: Array  # This is the lead at the clean point, with rounding on the attacker's side.
    slopes: Array  # It is shaped (rows, columns).
    parts: dict[int, Array]  # Each column of categories has an array shaped (rows, categories).


class LinearProver:
    def __init__(self, model: Linear, features: PipelineFeatures, aim: Aim) -> None:
        self._model, self._features, self._aim = model, features, aim
        origins, inputs = features.origins, features.inputs
        if any(origin.clipped and not origin.is_category for origin in origins):
            raise NoProof("a scaler with clip=True is not covered before a linear model")
        self._feature_slopes = np.array([0 if origin.is_category else origin.slope for origin in origins])
        self._slopes = np.zeros((len(model.base), len(inputs.categories)))
        np.add.at(self._slopes.T, features.columns, (model.weights * self._feature_slopes).T)
        self._parts, largest_features = _parts_by_category(model, features)
        self._fixed_sizes = largest_features + [origin.shifted for origin in origins]
        single = model.single_precision or inputs.single_precision or features.single_precision
        operations = model.terms + 4 * max(origin.scalings for origin in origins) + 8
        self._rounding = 2 * operations * (SINGLE if single else DOUBLE)  # Both the clean point and the other round.

    def margins(self, points: Tensor, labels: Tensor) -> Tensor:
        scores = self._scores(as_numbers(self._features.of(as_matrix(points))))
        return self._aim.margin(torch.from_numpy(scores), labels.cpu()).to(points.device)

    def decide(self, region: Ball, labels: Tensor, seconds: float) -> Verdicts:
        box, label = without_constraints(region), labels.cpu().numpy()
        values = as_numbers(self._features.of(as_matrix(region.clean)))
        scores, errors = self._scores(values), self._errors(box, values)
        rivals = (label[:, None] + np.arange(1, scores.shape[1])) % scores.shape[1]

        bounds, point = np.zeros(rivals.shape), as_matrix(region.clean).copy()
        bound = np.full(len(label), -self._aim.sign * np.inf)
        for number in range(rivals.shape[1]):
            bounds[:, number], corner = self._best(box, self._lead(label, rivals[:, [number]], 1.0, scores, errors))
            deciding = ~(self._aim.sign * bounds[:, number] <= self._aim.sign * bound)
            bound[deciding], point[deciding] = bounds[deciding, number], corner[deciding]
        if self._aim is Aim.REACH and rivals.shape[1] > 1 and seconds > 0:
            # To reach a class is to win every contest, and so every blend of them. Weight goes to those being lost.
            deadline, log_weights = time.monotonic() + seconds * len(label), np.zeros(bounds.shape)
            for step in range(1, _BLENDING_STEPS):
                if time.monotonic() > deadline or (bound < 0).all():
                    break
                weights = torch.from_numpy(log_weights).softmax(1).numpy()
                blended, corner = self._best(box, self._lead(label, rivals, weights, scores, errors))
                bound = np.minimum(bound, blended)
                point = point + (corner - point) * 2 / (step + 2)
                reached = scores + self._score_change(as_matrix(region.clean), corner)
                leads = np.take_along_axis(reached, label[:, None], 1) - np.take_along_axis(reached, rivals, 1)
                log_weights -= leads / (np.ptp(leads, axis=1, keepdims=True) + DOUBLE) / np.sqrt(step)

        impossible = (bound < 0) & ~np.isnan(bounds).any(1)
        if (constrained := as_constrained(region)) and seconds > 0:
            won = self.margins(torch.from_numpy(allowed_near(region, point)), labels).numpy() > 0
            for row in np.flatnonzero(~impossible & ~won):
                contested = rivals[row, [one for one in (-bounds[row]).argsort() if not bounds[row, one] < 0], None]
                repeated = [np.broadcast_to(part[row], (len(contested), part.shape[1])) for part in (scores, errors)]
                leads_of_row = self._lead(np.full(len(contested), label[row]), contested, 1.0, *repeated)
                impossible[row], point[row] = self._solve(constrained[torch.tensor([row])], leads_of_row, seconds)

        proved = torch.from_numpy(impossible).to(region.clean.device)
        found = region.project(torch.from_numpy(point).to(region.clean).reshape(region.clean.shape))
        found[proved] = torch.nan
        return Verdicts(proved, found)

    def _lead(self, labels: Array, rivals: Array, weights: Array | float, scores: Array, errors: Array) -> _Lead:
        """Blend each row's contests with its `rivals`, by `weights` that add up to one."""
        classes = np.column_stack([rivals, labels])
        signed = self._aim.sign * np.column_stack([np.broadcast_to(weights, rivals.shape), -np.ones(len(labels))])
        own_scores, own_errors = (np.take_along_axis(part, classes, 1) for part in (scores, errors))
        starts = np.arange(len(labels) + 1) * classes.shape[1]
        sparse = require("scipy.sparse", "tables")
        contest = sparse.csr_array((signed.ravel(), classes.ravel(), starts), shape=scores.shape)
        return _Lead(
            head_start=(signed * own_scores + np.abs(signed) * own_errors).sum(1) + self._model.slack,
            slopes=contest @ self._slopes,
            parts={column: contest @ parts for column, parts in self._parts.items()},
        )

    def _solve(self, region: ConstrainedBox, leads: _Lead, seconds: float) -> tuple[bool, Array]:
        """Return whether the goal is out of reach for one input under constraints, and the solver's point if not."""
        deadline, impossible = time.monotonic() + seconds, True
        every = np.arange(len(leads.head_start))
        for chosen in every[:, None] if self._aim is Aim.LEAVE else [every]:
            parts = {column: parts[chosen] for column, parts in leads.parts.items()}
            left = max(0.0, deadline - time.monotonic())
            solution = _solve_contests(
                region.row_program(), leads.slopes[chosen], parts, -leads.head_start[chosen], left
            )
            if solution.point is not None:
                return False, solution.point
            impossible &= solution.impossible
        return impossible, as_matrix(region.clean)[0]

    def _scores(self, values: Array) -> Array:
        return np.asarray(values @ self._model.weights.T + self._model.base)

    def _errors(self, region: Ball, values: Array) -> Array:
        """Return how far rounding may move each score."""
        low, high = map(as_matrix, region.hull())
        width = high - low
        sizes = np.abs(values) + self._fixed_sizes + self._feature_slopes * width[:, self._features.columns]
        return np.asarray(self._rounding * (sizes @ self._model.sizes.T + np.abs(self._model.base)))

    def _score_change(self, clean: Array, points: Array) -> Array:
        change = (points - clean) @ self._slopes.T
        for column, parts in self._parts.items():
            before, after = (matrix[:, column].clip(0).astype(int) for matrix in (clean, points))
            change += (parts[:, after] - parts[:, before]).T
        return np.asarray(change)

    def _best(self, region: Ball, lead: _Lead) -> tuple[Array, Array]:
        """Return a bound on the lead at any allowed point, and the point at which it is met."""
        slopes = torch.from_numpy(lead.slopes).to(region.clean.device).view(region.clean.shape)
        clean, offset = as_matrix(region.clean), as_matrix(region.best_offset(slopes))
        bound, points = lead.head_start + (lead.slopes * offset).sum(1), clean + offset
        low, high = map(as_matrix, region.hull())
        for column, parts in lead.parts.items():
            codes, rows = np.arange(parts.shape[1]), np.arange(len(clean))
            allowed = (codes >= low[:, [column]]) & (codes <= high[:, [column]])
            best, moves = np.where(allowed, parts, -np.inf).argmax(1), allowed.any(1)
            points[moves, column] = best[moves]
            bound += moves * (parts[rows, best] - parts[rows, clean[:, column].clip(0).astype(int)])
        return bound, points


def _parts_by_category(model: Linear, features: PipelineFeatures) -> tuple[dict[int, Array], Array]:
    """Return what each category of each column adds to each class's score, and the largest size of each feature."""
    counts = features.inputs.categories
    parts = {int(column): np.zeros((len(model.base), counts[column])) for column in np.flatnonzero(counts)}
    largest, most = np.zeros(len(features.origins)), max(1, counts.max())
    for codes in [np.arange(most)] if is_sparse(features.sample) else features.blocks(most):
        batch = features.by_category(codes)
        table: Any = batch.tocsc() if is_sparse(batch) else as_numbers(batch)
        largest = np.maximum(largest, as_numbers(abs(table).max(0)).ravel())
        for column, part in parts.items():
            own, exists = np.flatnonzero(features.columns == column), codes < counts[column]
            part[:, codes[exists]] = (table[:, own] @ model.weights[:, own].T)[exists].T
    return parts, largest


def _solve_contests(
    program: RowProgram, slopes: Array, parts: dict[int, Array], needed: Array, seconds: float
) -> Solution:
    """Decide whether one allowed row can gain what is `needed` in every contest.

    `slopes` and `parts` are as in `_Lead`, with a row for each contest.
    """
    optimize = require("scipy.optimize", "tables")
    clean, gains = program.clean, list[Expression]()
    for contest, least in enumerate(needed):
        each = [
            program.by_category(column, parts[column][contest] - parts[column][contest, int(clean[column])])
            if column in parts
            else Expression(weights=program.value(column).weights) * float(slopes[contest, column])
            for column in program.changed
        ]
        gains.append(total(each))
        program.require(constant(least - TOLERANCE) - gains[-1])
    if not program.integrality:
        return Solution()
    costs, gain = np.zeros(len(program.integrality)), total(gains).weights
    costs[list(gain)] = [-weight for weight in gain.values()]
    result = optimize.milp(
        costs / (np.abs(costs).max() or 1),
        integrality=program.integrality,
        bounds=optimize.Bounds(program.lowest, program.highest),
        constraints=[program.limits()],
        options={"time_limit": seconds, "mip_rel_gap": _GAP},
    )
    return Solution(impossible=is_infeasible(result)) if result.x is None else Solution(point=program.cells(result.x))
