"""With no radius, bisect for the largest radius at which each input can be proved. That gives the lower curve."""

import torch

from jostle.engine.objectives import MOST_BISECTIONS, next_radii, within
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.proofs import Proofs
from jostle.evaluation.strategies import proving
from jostle.evaluation.strategies.proving import Proving
from jostle.proofs.claims import Prover
from jostle.proofs.networks.prover import NetworkProver

_ROUNDS_FOR_A_NETWORK = 7
_HARD_ROUNDS = 4  # So many rounds share an input's seconds. In the others, a bound or a greedy search decides at once.
_PAST_AN_EXAMPLE = 1.001


def bisect_part(asked: Proving, part: int, context: StageContext, prover: Prover) -> None:
    outcomes, rows = context.outcomes, proving.survivors_in_part(context, asked, part)
    unproved = outcomes.distance.clone()  # This is the least radius that is broken, or was too hard.
    for _ in range(_ROUNDS_FOR_A_NETWORK if isinstance(prover, NetworkProver) else MOST_BISECTIONS):
        radii, apart = next_radii(context.judge, outcomes.safe_distance, unproved)
        if not len(rows := rows[apart[rows]]):
            return
        proved = proving.decide(
            context,
            prover,
            rows,
            within(context.judge, radii),
            lambda: proving.seconds_for(asked, context) / _HARD_ROUNDS,
        )
        outcomes.set_safe_distances(rows[proved], radii[rows[proved]])
        unproved[rows[~proved]] = torch.minimum(radii, outcomes.distance)[rows[~proved]]


def try_decoys(asked: Proving, context: StageContext, prover: Prover) -> None:
    """A sound prover proves no ball that holds an example."""
    outcomes = context.outcomes
    if len(rows := outcomes.broken[: proving.DECOYS]) and outcomes.safe_distance.any():
        radii = context.threat.scaled_radii(outcomes.distance[rows], _PAST_AN_EXAMPLE)
        verdicts = prover.decide(context.judge.space(rows, radii), outcomes.labels[rows], min(1.0, asked.seconds))
        context.measured[Proofs].proved_and_broken |= context.outcomes.indices(rows[verdicts.proved])
