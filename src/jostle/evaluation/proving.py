"""Prove what the attacks have left. A prover is trusted only while it agrees with the model and with the attacks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Method, Search
from jostle.engine.judge import tolerance
from jostle.engine.outcomes import Status
from jostle.evaluation import finders
from jostle.evaluation.context import ShardContext
from jostle.evaluation.plan import Stage
from jostle.models.oracle import Oracle
from jostle.proofs.claims import NoProof, Prover
from jostle.proofs.estimators import estimator_prover
from jostle.proofs.estimators.inputs import is_estimator
from jostle.proofs.networks.prover import TRACED_ROWS, NetworkProver
from jostle.threats import Region
from jostle.threats.threat import rows_of

SECONDS = 10.0  # for each input, with prove=True
_UNASKED_SECONDS = 2.0  # for trees and linear models
_PARTS = 8  # stages, so that a run that stops loses little
_AT_ONCE = 32  # inputs
_CORNERS = 6  # of each survivor's ball, at which the prover's model is compared with the real one
_DECOYS = 4  # broken inputs that the prover is also asked about
_TIE = 1e-4  # a margin so near zero may have either sign
_VALUES_UP_TO, _VALUES_AGREE = 8.0, 2e-3  # probabilities lose larger margins to rounding


@dataclass(frozen=True)
class Proving:
    asked: bool = False  # without that, only trees and linear models are proved
    seconds: float = _UNASKED_SECONDS


def proof_stages(proving: Proving) -> Iterator[Stage]:
    reason = partial(_is_provable, proving)
    yield Stage("proof check", partial(_or_no_proof, _compare_at_corners), reason, needs_survivors=False)
    for part in range(_PARTS):
        yield Stage(f"proof {part}", partial(_or_no_proof, partial(_decide, proving, part)), reason)
    yield Stage("proof decoys", partial(_or_no_proof, partial(_try_decoys, proving)), reason, needs_survivors=False)


def _is_provable(proving: Proving, context: ShardContext) -> str | None:
    if context.measurements.no_proof:
        return None
    if proving.asked:
        return "proofs were asked for"
    return "the model is an estimator" if is_estimator(context.oracle.model) else None


def _or_no_proof(work: Callable[[ShardContext, Prover], None], context: ShardContext) -> None:
    try:
        work(context, _prover(context))
        context.measurements.prover_ran = True
    except NoProof as error:
        context.measurements.no_proof = str(error)


def _prover(context: ShardContext) -> Prover:
    subject, plan = context.subject, context.plan
    if context.random:
        raise NoProof("the model answers at random")
    if context.measurements.batch_effect:
        raise NoProof("its answer to an input depends on the rest of the batch")
    if subject.prover is None:
        if not is_estimator(context.oracle.model):
            subject.prover = _network_prover(context)
        elif plan.options.standardise:
            raise NoProof("mean and std are not covered for an estimator; put a scaler in its pipeline")
        else:
            subject.prover = estimator_prover(context.oracle.model, plan.goal, context.threat.norm)
    if isinstance(subject.prover, NetworkProver) and context.oracle.state.reading.overruled:
        raise NoProof("its own decision is not always its highest score")
    return subject.prover


def _network_prover(context: ShardContext) -> Prover:
    inside = context.subject.inside
    if not isinstance(inside, Oracle):
        raise NoProof(f"the model cannot be read: {inside}")
    owners = torch.arange(TRACED_ROWS, device=context.x.device) % len(context.x)
    if inside is context.oracle:
        context.outcomes.checks.index_add_(0, owners, torch.ones_like(owners))
    return NetworkProver(inside, context.plan.goal, context.x[owners])


def _compare_at_corners(context: ShardContext, prover: Prover) -> None:
    outcomes, broken = context.outcomes, context.outcomes.broken
    for rows in broken.split(_AT_ONCE) if len(broken) else ():
        margins = prover.margins(outcomes.best[rows], outcomes.labels[rows])
        _require_agreement(context, prover, rows, margins, outcomes.margin[rows])
    if len(context.survivors) and context.spare < 2 * _CORNERS:
        raise NoProof("the budget leaves no queries to compare the model with what was read from it")
    context.attack(finders.PROVER, Method(partial(_corners, context, prover)), context.survivors, context.spare)


def _corners(context: ShardContext, prover: Prover, cohort: Cohort) -> Search:
    for _ in cohort.steps(_CORNERS):
        region = cohort.region
        yield from _compared(context, prover, cohort, Candidate(region.clean + region.random_offset(cohort.random)))


def _given(context: ShardContext, prover: Prover, cohort: Cohort) -> Search:
    yield from _compared(context, prover, cohort, Candidate(cohort.state.points))


def _compared(context: ShardContext, prover: Prover, cohort: Cohort, candidate: Candidate) -> Search:
    reply = yield candidate
    if (valid := reply.valid).any():
        margins = prover.margins(reply.points[valid].to(context.threat.dtype), cohort.labels[valid])
        _require_agreement(context, prover, cohort.rows[valid], margins, reply.margin[valid])


def _require_agreement(context: ShardContext, prover: Prover, rows: Tensor, read: Tensor, real: Tensor) -> None:
    read = read.to(real)
    noise = tolerance(context.oracle.state, context.outcomes.clean_scores[rows])
    if isinstance(prover, NetworkProver):
        gap = read.clamp(-_VALUES_UP_TO, _VALUES_UP_TO) - real.clamp(-_VALUES_UP_TO, _VALUES_UP_TO)
        differs = ~(gap.abs() <= _VALUES_AGREE + noise)
    else:
        differs = ((read > 0) != (real > 0)) & (read.abs() > _TIE)
    if differs.any():
        near = int(context.outcomes.index[rows[differs][0]])
        raise NoProof(f"what was read from the model does not answer as the model does, near input {near}")


def _decide(proving: Proving, part: int, context: ShardContext, prover: Prover) -> None:
    outcomes, measured, survivors = context.outcomes, context.measurements, context.survivors
    survivors = survivors[(survivors * _PARTS // len(outcomes) == part) & (outcomes.errors[survivors] == 0)]
    for rows in survivors.split(_AT_ONCE) if len(survivors) else ():
        verdicts = prover.decide(_region(context, rows), outcomes.labels[rows], _seconds(proving, context))
        offered = ~verdicts.points.reshape(len(rows), -1).isnan().all(1)
        method, points = Method(partial(_given, context, prover)), verdicts.points[offered]
        context.attack(finders.PROVER, method, rows[offered], context.spare, points=points)
        _mark_proved(context, rows[verdicts.proved])
        measured.undecided_by_prover += int((outcomes.status[rows] == Status.OPEN).sum())


def _seconds(proving: Proving, context: ShardContext) -> float:
    """Nobody asked to wait for a solver that keeps running out of time. Cheap bounds go on."""
    return proving.seconds if proving.asked or context.measurements.undecided_by_prover < _AT_ONCE else 0


def _try_decoys(proving: Proving, context: ShardContext, prover: Prover) -> None:
    """A sound prover proves none of them. Those that were hardest to break test it most."""
    outcomes = context.outcomes
    if len(broken := outcomes.broken) and len(outcomes.rows_with(Status.PROVED)):
        rows = broken[outcomes.margin[broken].argsort()[:_DECOYS]].sort().values
        verdicts = prover.decide(_region(context, rows), outcomes.labels[rows], min(1.0, proving.seconds))
        _mark_proved(context, rows[verdicts.proved])


def _mark_proved(context: ShardContext, rows: Tensor) -> None:
    eps = rows_of(context.threat.eps, context.outcomes.index[rows], rows.device)
    context.outcomes.mark_proved(rows, context.radius, eps[:, None].flatten(1).amin(1).double())


def _region(context: ShardContext, rows: Tensor) -> Region:
    return context.threat.around(context.x[rows], context.outcomes.index[rows])
