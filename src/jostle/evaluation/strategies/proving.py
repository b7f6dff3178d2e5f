"""Prove what the attacks have left. A prover is trusted only while it agrees with the model and with the attacks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Method, Probe, Search
from jostle.engine.outcomes import Status
from jostle.engine.rounding import tolerance
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.batch_dependence import BatchEffect
from jostle.evaluation.diagnostics.proofs import Enumerated, Proofs
from jostle.evaluation.launch import Guidance
from jostle.evaluation.strategies.proof_audit import KEPT_FOR_THE_AUDIT, queries_left
from jostle.evaluation.tally import Family
from jostle.models.card import card_of
from jostle.models.oracle import Oracle
from jostle.proofs.claims import NoProof, Prover, Verdicts
from jostle.proofs.estimators import estimator_prover
from jostle.proofs.estimators.inputs import is_estimator
from jostle.proofs.networks.prover import NetworkProver
from jostle.proofs.networks.reading import CALLS_ON_THE_FIRST_ROW
from jostle.spaces import Ball
from jostle.threats import BallThreat

SECONDS = 10.0  # With prove=True, each input gets so long.
_UNASKED_SECONDS = 2.0  # Trees and linear models get so long.
_PARTS = 8  # Proofs that were asked for are split into so many stages, so that a run that stops loses little.
AT_ONCE = 32  # The prover is given so many inputs at once.
_FEWEST_ROWS_READ = 3  # A network is read from a batch of at least so many rows.
_CORNERS = 6  # The prover's model is compared with the real one at so many corners of each survivor's ball.
DECOYS = 4  # The prover is also asked about so many broken inputs.
_TIE = 1e-4  # A margin so near zero may have either sign.
_VALUES_UP_TO, _VALUES_AGREE = 8.0, 2e-3  # Probabilities lose larger margins to rounding.


@dataclass(frozen=True)
class Proving:
    asked: bool = False  # Unless the user asked, only trees and linear models are proved.
    seconds: float = _UNASKED_SECONDS

    @property
    def parts(self) -> int:
        return _PARTS if self.asked else 1


def is_provable(proving: Proving, context: StageContext) -> str | None:
    if context.measured[Proofs].no_proof:
        return None
    if proving.asked:
        return "proofs were asked for"
    if card_of(context.oracle.model).doubt:
        return "the report is to say why nothing can be proved"
    return "the model is an estimator" if is_estimator(context.oracle.model) else None


def or_no_proof(work: Callable[[StageContext, Prover], None], context: StageContext) -> None:
    try:
        work(context, _prover(context))
        context.measured[Proofs].prover_ran = True
    except NoProof as error:
        context.measured[Proofs].no_proof = str(error)


def _prover(context: StageContext) -> Prover:
    subject, plan = context.subject, context.plan
    if doubt := card_of(context.oracle.model).doubt:
        raise NoProof(doubt)
    if context.oracle.state.random:
        raise NoProof("the model answers at random")
    if context.threat.space.sparse and not is_estimator(context.oracle.model):
        raise NoProof(f"the norm {context.threat.name} is not covered for networks")
    if context.measured[BatchEffect].batch_effect:
        raise NoProof("its answer to an input depends on the rest of the batch")
    if subject.prover is None:
        if not is_estimator(context.oracle.model):
            subject.prover = _network_prover(context)
        elif plan.options.standardise:
            raise NoProof("mean and std are not covered for an estimator; put a scaler in its pipeline")
        else:
            subject.prover = estimator_prover(context.oracle.model, plan.goal, context.threat.space)
    if isinstance(subject.prover, NetworkProver) and context.oracle.state.reading.overruled:
        raise NoProof("its own decision is not always its highest score")
    return subject.prover


def _network_prover(context: StageContext) -> Prover:
    inside = context.subject.inside
    if not isinstance(inside, Oracle):
        raise NoProof(f"the model cannot be read: {inside}")
    threat = context.threat
    is_on_byte_grid = isinstance(threat, BallThreat) and bool(((threat.density == 1) | (threat.density == 255)).all())
    if card_of(context.oracle.model).takes_bytes and not is_on_byte_grid:
        raise NoProof("its inputs are rounded to bytes on their way in, which is not covered; pass levels=256")
    count = min(max(len(context.x), _FEWEST_ROWS_READ), inside.batch_size)
    owners = torch.arange(count, device=context.x.device) % len(context.x)
    if inside is context.oracle:
        context.outcomes.count_checks(torch.cat([owners, owners.new_zeros(CALLS_ON_THE_FIRST_ROW)]))
    return NetworkProver(inside, context.plan.goal, context.x[owners])


def compare_at_corners(context: StageContext, prover: Prover) -> None:
    outcomes, broken, model = context.outcomes, context.outcomes.broken, context.oracle.state
    if isinstance(prover, NetworkProver) and (model.format_step or (model.rounding and context.x.is_cpu)):
        raise NoProof("it rounds more coarsely than float32, which the bounds do not allow for")
    _require_agreement(context, prover, broken, outcomes.best[broken], outcomes.margin[broken])
    if len(context.survivors) and context.spare < _CORNERS + KEPT_FOR_THE_AUDIT:
        raise NoProof("the budget leaves no queries to compare the model with what was read from it")
    guidance = Guidance(Family.PROVER, around=context.contested_space)
    launch.attack(context, guidance, Method(partial(_corners, context, prover)), context.survivors, context.spare)


def _corners(context: StageContext, prover: Prover, cohort: Cohort) -> Search:
    """Ask about corners in one call. They are not kept, since the prover's own counter-examples change fewer values."""
    region = cohort.region
    corners = [region.project(region.clean + region.random_offset(cohort.random)) for _ in range(_CORNERS)]
    reply = yield Probe(torch.stack(corners, 1))
    owners = reply.valid.nonzero()[:, 0]
    rows, margins = cohort.rows[owners], reply.margin[reply.valid]
    _require_agreement(context, prover, rows, reply.points[reply.valid], margins)
    fooled = context.judge.is_clear(margins, reply.scores[reply.valid])
    context.measured[Proofs].fooled_at_corners |= context.outcomes.indices(rows[fooled])


def _given(context: StageContext, prover: Prover, cohort: Cohort) -> Search:
    reply = yield Candidate(cohort.state.points)
    _require_agreement(context, prover, cohort.rows[reply.valid], reply.points[reply.valid], reply.margin[reply.valid])


def _require_agreement(context: StageContext, prover: Prover, rows: Tensor, points: Tensor, real: Tensor) -> None:
    if not len(rows):
        return
    read = prover.margins(points.to(context.clean.dtype), context.outcomes.labels[rows]).to(real)
    noise = tolerance(context.oracle.state, context.outcomes.clean_scores[rows])
    if isinstance(prover, NetworkProver):
        gap = read.clamp(-_VALUES_UP_TO, _VALUES_UP_TO) - real.clamp(-_VALUES_UP_TO, _VALUES_UP_TO)
        differs = ~(gap.abs() <= _VALUES_AGREE + noise)
    else:
        differs = ((read > 0) != (real > 0)) & (read.abs() > _TIE)
    if differs.any():
        near = int(context.outcomes.index[rows[differs][0]])
        raise NoProof(f"what was read from the model does not answer as the model does, near input {near}")


def decide_part(proving: Proving, part: int, context: StageContext, prover: Prover) -> None:
    if len(survivors := survivors_in_part(context, proving, part)):
        proved = decide(context, prover, survivors, context.judge.space, partial(seconds_for, proving, context))
        _mark_proved(context, survivors[proved])


def survivors_in_part(context: StageContext, proving: Proving, part: int) -> Tensor:
    outcomes, survivors = context.outcomes, context.survivors
    return survivors[(survivors * proving.parts // len(outcomes) == part) & (outcomes.errors[survivors] == 0)]


def decide(
    context: StageContext,
    prover: Prover,
    rows: Tensor,
    around: Callable[[Tensor], Ball],
    seconds: Callable[[], float],
) -> Tensor:
    """Return which of the rows are proved. The prover's counter-examples go to the model."""
    labels, found = context.outcomes.labels, []
    for some in rows.split(AT_ONCE):
        found.append(prover.decide(around(some), labels[some], seconds()))
        context.measured[Proofs].undecided_by_prover += _undecided(prover, found[-1], labels[some])
    points = torch.cat([one.points for one in found])
    offered = _offered(points) & (queries_left(context)[rows] > KEPT_FOR_THE_AUDIT)
    guidance = Guidance(Family.PROVER, around=around)
    method = Method(partial(_given, context, prover))
    launch.attack(context, guidance, method, rows[offered], context.spare, points=points[offered])
    return torch.cat([one.proved for one in found])


def _offered(points: Tensor) -> Tensor:
    return ~points.reshape(len(points), -1).isnan().all(1)


def _undecided(prover: Prover, verdicts: Verdicts, labels: Tensor) -> int:
    offered = _offered(verdicts.points) & ~verdicts.proved
    broken = int((prover.margins(verdicts.points[offered], labels[offered]) > 0).sum()) if offered.any() else 0
    return int((~verdicts.proved).sum()) - broken


def seconds_for(proving: Proving, context: StageContext) -> float:
    """Nobody asked to wait for a solver that keeps running out of time. Cheap bounds go on."""
    return proving.seconds if proving.asked or context.measured[Proofs].undecided_by_prover < AT_ONCE else 0


def try_decoys(proving: Proving, context: StageContext, prover: Prover) -> None:
    """Ask the prover about the inputs that were hardest to break. A sound prover proves none of them."""
    outcomes = context.outcomes
    if len(broken := outcomes.broken) and len(outcomes.rows_with(Status.PROVED)):
        rows = broken[outcomes.margin[broken].argsort()[:DECOYS]].sort().values
        verdicts = prover.decide(context.judge.space(rows), outcomes.labels[rows], min(1.0, proving.seconds))
        _mark_proved(context, rows[verdicts.proved])


def _mark_proved(context: StageContext, rows: Tensor) -> None:
    context.outcomes.mark_proved(rows, context.radius, context.threat.proved_distance(context.outcomes.index[rows]))
    context.measured[Enumerated].enumerated -= context.outcomes.indices(rows)
