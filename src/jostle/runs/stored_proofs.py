"""Prove a stored shard's proofs again, for a model that may not be the one that they were made for.

Two models can agree on every answer that was stored and still differ inside a ball that was proved. The work is done
on a copy, so its queries are not kept on record, and a shard whose proofs hold stays exactly as it was.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from jostle.engine.objectives import Smallest, within
from jostle.engine.outcomes import Status
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.proofs import Enumerated, Proofs
from jostle.evaluation.plan import Plan
from jostle.evaluation.shard import Batch, RadiusState, Shard
from jostle.evaluation.stage import ProofStage, Stage, Strategy
from jostle.evaluation.strategies import proving
from jostle.proofs.claims import Prover
from jostle.runs.worker import Job, Worker
from jostle.spaces.choices import FiniteChoices


def has_proofs(shard: Shard) -> bool:
    return bool(shard.outcomes.proved_radii.any() or shard.outcomes.safe_distance.any())


class ProofChecker:
    def __init__(self, model: Any, plan: Plan, strategy: Strategy) -> None:
        self._plan = plan
        self._is_by_enumeration = issubclass(plan.threats[0].space, FiniteChoices)
        if isinstance(plan.objective, Smallest) and not self._is_by_enumeration:
            work = partial(proving.or_no_proof, _prove_safe_distances)
            stages = [Stage("proof of stored distances", work, needs_survivors=False)]
        else:
            stages = [stage for stage in strategy.stages if isinstance(stage, ProofStage)]
        self._worker = Worker(model, [], plan, replace(strategy, stages=tuple(stages)))

    def confirms(self, stored: Shard, batch: Batch) -> bool:
        """Return true if all that the shard calls proved can be proved of this model."""
        if isinstance(self._plan.objective, Smallest):
            return self._confirms_distances(stored, batch)
        # A proof at one radius covers the smaller ones, so each input is proved at its largest alone.
        counts = set(stored.outcomes.proved_radii.tolist()) - {0}
        return all(self._confirms_radius(stored, batch, count - 1) for count in sorted(counts))

    def _confirms_radius(self, stored: Shard, batch: Batch, radius: int) -> bool:
        claimed = stored.outcomes.proved_radii == radius + 1
        copy = _with_no_history(stored, radius)
        copy.outcomes = copy.outcomes.to_prove_again(claimed, self._clean_points(batch))
        checked = self._advanced(copy, batch, radius)
        measured = checked.radii[radius].measured
        if measured[Proofs].fooled_at_corners or (
            measured[Proofs].no_proof and len(measured[Enumerated].enumerated) < claimed.sum()
        ):
            return False
        return bool((checked.outcomes.status.cpu()[claimed] == Status.PROVED).all())

    def _confirms_distances(self, stored: Shard, batch: Batch) -> bool:
        copy = _with_no_history(stored, 0)
        if self._is_by_enumeration:  # The whole search is made again, since it decides how deep the enumeration goes.
            copy.outcomes = copy.outcomes.to_prove_again(copy.outcomes.attackable, self._clean_points(batch))
        checked = self._advanced(copy, batch, 0)
        if checked.radii[0].measured[Proofs].no_proof:
            return False
        return bool((checked.outcomes.safe_distance.cpu() >= stored.outcomes.safe_distance).all())

    def _clean_points(self, batch: Batch) -> Tensor:
        return self._plan.threats[0].clean_points(batch.x.cpu())

    def _advanced(self, shard: Shard, batch: Batch, radius: int) -> Shard:
        *_, last = self._worker.advance(Job(batch, shard, radius, frozenset()))
        return last


def _with_no_history(stored: Shard, radius: int) -> Shard:
    """Return a copy in which no stage has run and no query is spent."""
    copy = stored.copy_to("cpu")
    of_the_clean_pass = stored.radii[0].measured.for_next_radius()
    of_the_clean_pass[Enumerated].enumerated.clear()
    copy.radii = [*copy.radii[:radius], RadiusState(of_the_clean_pass)]
    nothing_spent = torch.zeros_like(copy.outcomes.queries)
    copy.outcomes = replace(copy.outcomes, queries=nothing_spent, checks=nothing_spent.clone())
    return copy


def _prove_safe_distances(context: StageContext, prover: Prover) -> None:
    """Set each safe distance that cannot be proved to zero."""
    proving.compare_at_corners(context, prover)
    safe: Tensor = context.outcomes.safe_distance
    rows = safe.nonzero()[:, 0]
    seconds = max(proving.SECONDS, float(context.plan.prove or 0))
    proved = proving.decide(context, prover, rows, within(context.judge, safe), lambda: seconds)
    context.outcomes.set_safe_distances(rows[~proved], safe.new_zeros(()))
