"""What a table adds to the stages and diagnostics of a ball."""

from dataclasses import replace
from functools import partial

from jostle.attacks.protocol import Method
from jostle.domains.tables.enumeration import NO_ROOM, can_enumerate, has_constraints, try_every_row
from jostle.domains.tables.model import TableModel
from jostle.domains.tables.search import table_search
from jostle.domains.tables.sparsify import sparsify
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
    last=(Stage("sparsify", sparsify, _can_be_sparsified, needs_survivors=False, closes=True),),
    calls_for_scores=has_constraints,
)
