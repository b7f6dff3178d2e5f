"""Prove a stored shard's proofs again, for a model that may not be the one that they were made for.

Two models can agree on every answer that was stored and still differ inside a ball that was proved. The work is done
on a copy, so its queries are not kept on record, and a shard whose proofs hold stays exactly as it was.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from jostle.engine.outcomes import Status
from jostle.evaluation import proving
from jostle.evaluation.context import ShardContext
from jostle.evaluation.nearest_context import NearestContext
from jostle.evaluation.plan import Plan, Stage
from jostle.evaluation.shard import Batch, RadiusState, Shard
from jostle.proofs.claims import Prover
from jostle.runs.worker import Job, Worker


def has_proofs(shard: Shard) -> bool:
    return bool(shard.outcomes.proved_radii.any() or shard.outcomes.safe_distance.any())


class ProofChecker:
    def __init__(self, model: Any, plan: Plan) -> None:
        self._plan = plan
        if plan.minimises:
            work = partial(proving.or_no_proof, _prove_safe_distances)
            stages = [Stage("proof of stored distances", work, needs_survivors=False)]
        else:
            stages = [stage for stage in plan.stages if stage.name.startswith(("proof", "enumeration"))]
        self._worker = Worker(model, [], replace(plan, stages=tuple(stages)))

    def confirms(self, stored: Shard, batch: Batch) -> bool:
        """Return true if all that the shard calls proved can be proved of this model."""
        if self._plan.minimises:
            return self._confirms_distances(stored, batch)
        # A proof at one radius covers the smaller ones, so each input is proved at its largest alone.
        counts = set(stored.outcomes.proved_radii.tolist()) - {0}
        return all(self._confirms_radius(stored, batch, count - 1) for count in sorted(counts))

    def _confirms_radius(self, stored: Shard, batch: Batch, radius: int) -> bool:
        claimed = stored.outcomes.proved_radii == radius + 1
        copy = _with_no_history(stored, radius)
        copy.outcomes.status = torch.where(claimed, Status.OPEN, Status.LEFT_OUT)
        copy.outcomes.proved_radii.zero_()
        copy.outcomes.errors.zero_()
        # The best point may be an example at a larger radius.
        copy.outcomes.best = batch.x.to("cpu", copy=True)
        copy.outcomes.margin.fill_(-torch.inf)
        checked = self._advanced(copy, batch, radius)
        measured = checked.radii[radius].measurements
        if measured.fooled_at_corners or (measured.no_proof and len(measured.enumerated) < claimed.sum()):
            return False
        return bool((checked.outcomes.status.cpu()[claimed] == Status.PROVED).all())

    def _confirms_distances(self, stored: Shard, batch: Batch) -> bool:
        checked = self._advanced(_with_no_history(stored, 0), batch, 0)
        if checked.radii[0].measurements.no_proof:
            return False
        return torch.equal(checked.outcomes.safe_distance.cpu(), stored.outcomes.safe_distance)

    def _advanced(self, shard: Shard, batch: Batch, radius: int) -> Shard:
        *_, last = self._worker.advance(Job(batch, shard, radius, frozenset()))
        return last


def _with_no_history(stored: Shard, radius: int) -> Shard:
    """Return a copy in which no stage has run and no query is spent."""
    copy = stored.copy_to("cpu")
    of_the_clean_pass = replace(stored.radii[0].measurements.for_next_radius(), enumerated=set())
    copy.radii = [*copy.radii[:radius], RadiusState(of_the_clean_pass)]
    copy.outcomes.queries.zero_()
    copy.outcomes.checks.zero_()
    return copy


def _prove_safe_distances(context: ShardContext, prover: Prover) -> None:
    """Set each safe distance that cannot be proved to zero."""
    assert isinstance(context, NearestContext)
    proving.compare_at_corners(context, prover)
    safe: Tensor = context.outcomes.safe_distance
    rows = safe.nonzero()[:, 0]
    seconds = max(proving.SECONDS, float(context.plan.prove or 0))
    proved = proving.decide(context, prover, rows, context.within(safe), lambda: seconds)
    safe[rows[~proved]] = 0
