"""With no radius, bisect each input's for the largest that can be proved. That gives the lower curve."""

from collections.abc import Iterator
from functools import partial

import torch

from jostle.evaluation import proving
from jostle.evaluation.context import ShardContext
from jostle.evaluation.nearest_context import MOST_ROUNDS, NearestContext
from jostle.evaluation.plan import Stage
from jostle.evaluation.proof_audit import audit_proved_distances
from jostle.evaluation.proving import Proving, or_no_proof
from jostle.proofs.claims import Prover
from jostle.proofs.networks.prover import NetworkProver

_ROUNDS_FOR_A_NETWORK = 7
_HARD_ROUNDS = 4  # that share an input's seconds. In the others, a bound or a greedy search decides at once
_PAST_AN_EXAMPLE = 1.001


def nearest_proof_stages(asked: Proving) -> Iterator[Stage]:
    reason = partial(proving.is_provable, asked)
    yield Stage("proof check", partial(or_no_proof, proving.compare_at_corners), reason, needs_survivors=False)
    for part in range(asked.parts):
        yield Stage(f"proof {part}", partial(or_no_proof, partial(_bisect, asked, part)), reason)
    yield Stage("proof decoys", partial(or_no_proof, partial(_try_decoys, asked)), reason, needs_survivors=False)
    yield Stage("proof audit", partial(or_no_proof, audit_proved_distances), reason, needs_survivors=False)


def _bisect(asked: Proving, part: int, context: ShardContext, prover: Prover) -> None:
    assert isinstance(context, NearestContext)
    outcomes, rows = context.outcomes, proving.survivors_in_part(context, asked, part)
    unproved = outcomes.distance.clone()  # the least radius that is broken, or was too hard
    for _ in range(_ROUNDS_FOR_A_NETWORK if isinstance(prover, NetworkProver) else MOST_ROUNDS):
        radii, apart = context.between(outcomes.safe_distance, unproved)
        if not len(rows := rows[apart[rows]]):
            return
        proved = proving.decide(
            context, prover, rows, context.within(radii), lambda: proving.seconds_for(asked, context) / _HARD_ROUNDS
        )
        outcomes.safe_distance[rows[proved]] = radii[rows[proved]]
        unproved[rows[~proved]] = torch.minimum(radii, outcomes.distance)[rows[~proved]]


def _try_decoys(asked: Proving, context: ShardContext, prover: Prover) -> None:
    """A sound prover proves no ball that holds an example."""
    assert isinstance(context, NearestContext)
    outcomes = context.outcomes
    if len(rows := outcomes.broken[: proving.DECOYS]) and outcomes.safe_distance.any():
        radii = outcomes.distance[rows] * (1 if context.threat.norm == "l0" else _PAST_AN_EXAMPLE)
        verdicts = prover.decide(context.region_at(rows, radii), outcomes.labels[rows], min(1.0, asked.seconds))
        context.measurements.proved_and_broken |= context.indices(rows[verdicts.proved])
