"""A table adds these stages and diagnostics to those of a ball."""

from dataclasses import replace
from functools import partial

import torch

from jostle.attacks.protocol import Method
from jostle.domains.tables.enumeration import NO_ROOM, can_enumerate, has_constraints, try_every_row
from jostle.domains.tables.model import TableModel
from jostle.domains.tables.search import table_search
from jostle.domains.tables.threat import TableThreat
from jostle.engine.objectives import WithinRadius
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics import no_gradient, saturated_scores
from jostle.evaluation.diagnostics.catalogue import DIAGNOSTICS
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.launch import Guidance
from jostle.evaluation.stage import Diagnostic, ProofStage, Stage
from jostle.evaluation.strategies.ball import Additions
from jostle.evaluation.tally import Family, Tally
from jostle.models.card import Wrapper
from jostle.models.gradients.own import OwnGradient
from jostle.models.oracle import Oracle

_GRADIENT_SHARE = 0.03  # Gradients get this share of the queries left, since slopes say little about jumps.
_LEAST_FOR_GRADIENTS = 10


def _set_aside(context: StageContext) -> None:
    """Set aside the rows that break a rule. No allowed row may be near them, which would pass for robustness."""
    assert isinstance(context.threat, TableThreat)
    rows = context.survivors
    region = context.threat.around(context.x[rows], context.outcomes.index[rows])
    context.outcomes.mark_invalid(rows[region.breaks_constraints()])


def _has_gradients(context: StageContext) -> str | None:
    model = context.oracle.model
    differentiable = has_constraints(context) and isinstance(model, TableModel) and model.has_gradients
    return "the table's model is a torch module" if differentiable else None


class _Differentiable(Wrapper):
    def __call__(self, matrix: object) -> object:
        return self.inner.with_gradients(matrix)


def _by_gradients(context: StageContext) -> None:
    oracle = context.oracle
    model = _Differentiable(oracle.model, replace(oracle.model.card, arrays=False))
    inside = Oracle(model, context.x[:1], replace(oracle.options, arrays=False))
    inside.recall(oracle.state)
    allowance = max(int(_GRADIENT_SHARE * context.spare), min(_LEAST_FOR_GRADIENTS, context.spare // 2))
    method = Method(partial(table_search, gradients=True))
    launch.attack(context, Guidance(Family.GRADIENT, OwnGradient(inside)), method, context.survivors, allowance)


def _can_be_sparsified(context: StageContext) -> str | None:
    return None if context.oracle.state.random else "an example may change more columns than it needs to"


def _sparsify(context: StageContext) -> None:
    """Take back the changes that a success does not need, so that the rest mean something.

    Each changed column or group costs one query, and a point is kept only if it clearly fools the model.
    A change that a rule depends on is not asked about until another has been taken back.
    """
    outcomes, x, threat = context.outcomes, context.x, context.threat
    assert isinstance(threat, TableThreat)
    units = torch.from_numpy(threat.constraints.units(x.shape[1]))
    untried = (outcomes.best != x) & (outcomes.broken_at == context.radius)[:, None] & (units >= 0)
    needed = torch.zeros_like(untried)
    while len(rows := ((untried & ~needed).any(1) & (outcomes.queries < context.ceiling)).nonzero()[:, 0]):
        unit = units == units[(untried & ~needed)[rows].byte().argmax(1), None]  # Each row tries its first.
        region = threat.around(x[rows], outcomes.index[rows])
        cells = region.cells(torch.where(unit, x[rows], outcomes.best[rows]))
        points = region.points(threat.constraints.recompute_(region.room, cells))
        allowed = region.contains(points)
        needed[rows] |= unit & ~allowed[:, None]
        untried[rows] &= ~(unit & allowed[:, None])
        if allowed.any():
            improved = context.judge.improve(rows[allowed], points[allowed])
            needed[rows[allowed][improved]] = False


def _saturated_trees(facts: Facts) -> Finding | None:
    finding = saturated_scores.finding(facts)
    return finding and replace(
        finding, severity="remark", advice="Trees do this by nature, and the search allows for it."
    )


def _no_gradient(facts: Facts) -> Finding | None:
    """The table's own stage may have had gradients, although the model takes its rows as arrays."""
    return None if facts.measured[Tally].ran(Family.GRADIENT) else no_gradient.finding(facts)


_REPLACED = {
    saturated_scores.DIAGNOSTIC: Diagnostic(_saturated_trees),
    no_gradient.DIAGNOSTIC: Diagnostic(_no_gradient),
}

TABLE_ADDITIONS = Additions(
    diagnostics=(*(_REPLACED.get(one, one) for one in DIAGNOSTICS), NO_ROOM),
    first=(Stage("rows that break rules", _set_aside, has_constraints),),
    gradients=(Stage("table gradients", _by_gradients, _has_gradients),),
    proofs=(ProofStage("enumeration", try_every_row, can_enumerate, WithinRadius),),
    last=(Stage("sparsify", _sparsify, _can_be_sparsified, needs_survivors=False, closes=True),),
    calls_for_scores=has_constraints,
)
