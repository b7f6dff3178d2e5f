"""Turn the shards into the numbers of a report."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import torch
from torch import Tensor

from jostle.engine.objectives import Smallest
from jostle.engine.outcomes import Outcomes, Status
from jostle.errors import InputError
from jostle.evaluation.diagnostics.borrowed_gradients import BorrowedGradients
from jostle.evaluation.diagnostics.calls_alone import EstimatedRange
from jostle.evaluation.diagnostics.proofs import Enumerated, Proofs
from jostle.evaluation.distances import CurvePoint, distance_curve, finite, median_distance
from jostle.evaluation.findings import Facts, Finding, gravest_first, verdict
from jostle.evaluation.measurements import Measurements, pool
from jostle.evaluation.plan import Plan
from jostle.evaluation.shard import Shard
from jostle.evaluation.stage import Diagnostic
from jostle.evaluation.statistics import wilson_interval
from jostle.evaluation.symptoms import Symptoms
from jostle.evaluation.tally import OWN_NAMES, Family, Tally
from jostle.goals import Reject
from jostle.goals.goal import class_name

_CURVE_POINTS = 60


class _SinceFormat2(TypedDict, total=False):
    estimated_floor: float
    proved_accuracy: float | None


class RadiusFigures(_SinceFormat2):
    eps: float
    robust_accuracy: float
    interval: tuple[float, float]


class _WithNoRadius(TypedDict, total=False):
    median_distance: float | None


class ClassFigures(_WithNoRadius):
    index: int
    inputs: int
    clean_accuracy: float
    robust_accuracy: float
    name: str


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Figures:
    """`jostle.Report` describes these. Those with a default are missing from reports of format 1."""

    verdict: str
    clean_accuracy: float
    robust_accuracy: float
    interval: tuple[float, float]
    findings: list[Finding]
    by_radius: list[RadiusFigures]
    by_class: list[ClassFigures]
    broken_by: dict[str, int]
    pgd_accuracy: float | None
    curve: list[tuple[int, float]]
    retried_rows: int
    robust: Any  # These three, and `proved`, are lists here, and tensors or arrays in a Report.
    queries: Any
    errors: Any
    estimated_floor: float | None = None
    proved_accuracy: float | None = None
    proved: Any = field(default_factory=list)
    clean_rejected: float | None = None
    left_out: list[int] = field(default_factory=list)
    distance: Any = None  # The rest are for a run with no radius. In JSON, infinity is null.
    safe_distance: Any = None
    median_distance: float | None = None
    distance_curve: list[CurvePoint] = field(default_factory=list)
    estimated_distance: Any = None


@dataclass(frozen=True, kw_only=True)
class Circumstances:
    """The figures need to know these, and no shard holds them."""

    starts: list[int]
    radii: list[float]
    values: int  # One input has so many.
    black_box: bool  # Nobody expected a gradient.
    class_names: Sequence[str]
    failure: str = ""
    changed: bool = False


def figures(shards: list[Shard | None], plan: Plan, diagnostics: Sequence[Diagnostic], known: Circumstances) -> Figures:
    """Return the figures of a run. A shard that was never begun is None."""
    begun = [shard for shard in shards if shard is not None]
    each = _Inputs(shards, known.starts, len(known.radii))
    counted = each.column("status") != Status.LEFT_OUT
    if not counted.any():
        raise InputError("Every input is of the target class, so there is nothing to attack. Pass the class to reach.")
    count, accuracy = int(counted.sum()), each.column("accuracy").double() * each.finished
    right, abstained = each.column("clean_right").double(), each.column("clean_abstained").double()
    pooled = [pool(s.radii[radius].measured for s in begun if radius < len(s.radii)) for radius in each.radii]
    facts = [_facts(each, begun, plan, known, pooled[radius], radius) for radius in each.radii]
    findings = _findings(diagnostics, facts)
    void = any(finding.cause in ("broken_proof", "model_changed") for finding in findings)
    proofs_stand = [_has_proofs(measured) and not void for measured in pooled]
    proved = (each.column("proved_radii")[:, None] > torch.tensor(each.radii)) & (accuracy == 1)
    by_radius = [
        RadiusFigures(
            eps=eps,
            robust_accuracy=total / count,
            interval=wilson_interval(total, count),
            estimated_floor=max(0.0, total - sum(measured[EstimatedRange].within_reach.values())) / count,
            proved_accuracy=int(proved[:, radius].sum()) / count if proofs_stand[radius] else None,
        )
        for radius, (eps, total, measured) in enumerate(zip(known.radii, accuracy.sum(0).tolist(), pooled))
    ]
    robust_accuracy, unbroken = by_radius[-1]["robust_accuracy"], (right + abstained)[counted]
    queries = each.column("queries") + each.column("checks")
    found_after = each.column("found_after")[each.column("status") == Status.BROKEN]
    fell_to_pgd = each.found_by(Family.PGD.value) & (each.column("broken_at") == 0)
    # With several radii, PGD only meets the survivors of smaller ones, so its claim is known for the first alone.
    pgd_ran = pooled[0][Tally].ran(Family.PGD) and bool(each.finished[:, 0].all())
    found = Figures(
        verdict=verdict(findings),
        clean_accuracy=float(right[counted].mean()),
        robust_accuracy=robust_accuracy,
        interval=by_radius[-1]["interval"],
        estimated_floor=by_radius[-1]["estimated_floor"],
        proved_accuracy=by_radius[-1]["proved_accuracy"],
        proved=(proved[:, -1] & proofs_stand[-1]).tolist(),
        findings=findings,
        by_radius=by_radius,
        by_class=by_class(each.members() & counted[:, None], right, accuracy[:, -1], known.class_names),
        broken_by={name: int(each.found_by(name).sum()) for name in _attack_names(begun, pooled)},
        pgd_accuracy=float((unbroken * ~fell_to_pgd[counted]).mean()) if pgd_ran else None,
        curve=_curve(found_after, float(unbroken.mean()), robust_accuracy, int(queries.max())),
        retried_rows=sum(shard.retried for shard in begun),
        robust=(accuracy[:, -1] > 0.5).tolist(),
        queries=queries.tolist(),
        errors=each.column("errors").tolist(),
        clean_rejected=float(abstained[counted].mean()) if isinstance(plan.goal, Reject) else None,
        left_out=(~counted).nonzero()[:, 0].tolist(),
    )
    return (
        _with_distances(found, each, counted, proofs_stand[0], pooled[0])
        if isinstance(plan.objective, Smallest)
        else found
    )


def _findings(diagnostics: Sequence[Diagnostic], by_radius: list[Facts]) -> list[Finding]:
    """Return one finding for each diagnostic that has any: the gravest, and among equals that of the largest radius."""
    found = ([finding for facts in reversed(by_radius) if (finding := one.finding(facts))] for one in diagnostics)
    return gravest_first(gravest_first(same)[0] for same in found if same)


def _has_proofs(measured: Measurements) -> bool:
    return (measured[Proofs].prover_ran and not measured[Proofs].no_proof) or bool(measured[Enumerated].enumerated)


def _with_distances(
    found: Figures, each: "_Inputs", counted: Tensor, proofs_stand: bool, measured: Measurements
) -> Figures:
    """An input that could not be searched has the distance 0, so that it counts as robust at no radius."""
    searched = (each.column("status") == Status.BROKEN) & each.finished[:, 0] | torch.tensor(found.robust)
    distance, safe = (torch.where(searched, each.column(name), 0) for name in ("distance", "safe_distance"))
    members = each.members() & counted[:, None]
    estimated = _estimated_distances(measured, distance, safe * proofs_stand)
    return replace(
        found,
        by_radius=[],
        by_class=[
            one | {"median_distance": median_distance(distance[members[:, one["index"]]])} for one in found.by_class
        ],
        curve=[],
        estimated_floor=None,
        proved_accuracy=None,
        distance=[finite(one) for one in distance.tolist()],
        safe_distance=safe.tolist() if proofs_stand else None,
        median_distance=median_distance(distance),
        distance_curve=distance_curve(
            distance[counted],
            safe[counted] if proofs_stand else None,
            None if estimated is None else estimated[counted],
        ),
        estimated_distance=None if estimated is None else [finite(one) for one in estimated.tolist()],
    )


def _estimated_distances(measured: Measurements, distance: Tensor, safe: Tensor) -> Tensor | None:
    """Return each input's estimate, held between what is proved and what was found, or None if gradients held up."""
    if not measured[EstimatedRange].estimated_distance:
        return None
    estimated = distance.clone()
    estimated[list(measured[EstimatedRange].estimated_distance)] = distance.new_tensor(
        list(measured[EstimatedRange].estimated_distance.values())
    )
    return estimated.maximum(safe).minimum(distance)


class _Inputs:
    """This lays the outcomes of all shards side by side."""

    def __init__(self, shards: list[Shard | None], starts: list[int], radii: int) -> None:
        self.radii, self._outcomes = range(radii), list[Outcomes]()
        for shard, start, stop in zip(shards, starts, starts[1:]):
            index = torch.arange(start, stop)
            self._outcomes.append(Outcomes.blank(index, index, radii) if shard is None else shard.outcomes)
        finished = torch.tensor([[s is not None and s.finished(radius) for radius in self.radii] for s in shards])
        self.finished = finished.repeat_interleave(torch.tensor(starts).diff(), 0)

    def column(self, name: str) -> Tensor:
        return torch.cat([getattr(outcomes, name) for outcomes in self._outcomes])

    def found_by(self, attack_name: str) -> Tensor:
        return torch.cat([outcomes.found_by(attack_name) for outcomes in self._outcomes])

    def members(self) -> Tensor:
        return members_of([outcomes.truth for outcomes in self._outcomes])


def members_of(truths: list[Tensor]) -> Tensor:
    """Return whether each input is of each class, or has each tag, shaped (inputs, classes)."""
    classes = max(truth.shape[1] if truth.ndim == 2 else int(truth.max()) + 1 for truth in truths)
    return torch.cat([t.bool() if t.ndim == 2 else t[:, None] == torch.arange(classes) for t in truths])


def _facts(
    each: _Inputs, begun: list[Shard], plan: Plan, known: Circumstances, measured: Measurements, radius: int
) -> Facts:
    readings, symptoms = [shard.model.reading for shard in begun], Symptoms(measured, plan.objective)
    return Facts(
        measured=measured,
        objective=plan.objective,
        rests_on_calls=symptoms.rests_on_calls(),
        scores_mislead=bool(symptoms.scores_mislead()),
        count=known.starts[-1],
        clean_accuracy=float(each.column("clean_right").double().mean()),
        abstained=float(each.column("clean_abstained").double().mean()),
        chance=plan.goal.chance(max(reading.classes for reading in readings)),
        true_classes=int(each.members().any(0).sum()),
        values=known.values,
        budget=plan.budget,
        radii=len(known.radii),
        is_largest_radius=radius == len(known.radii) - 1,
        black_box=known.black_box and not measured[BorrowedGradients].has_steps,
        movable=known.radii[radius] > 0,
        unfinished=(~each.finished[:, radius]).nonzero()[:, 0].tolist(),
        failure=known.failure,
        changed=known.changed,
        random=any(shard.model.random for shard in begun),
        overruled=any(reading.overruled for reading in readings),
        truncated=any(reading.shown is not None for reading in readings),
    )


def _attack_names(begun: list[Shard], pooled: list[Measurements]) -> list[str]:
    """Name the attacks that ran: jostle's own in the order tried, and then the user's."""
    ran = [name for measured in pooled for name in (*measured[Tally].wins, *measured[Tally].further_wins)]
    ran += [name for shard in begun for name in shard.outcomes.attack_names]
    return [name for name in dict.fromkeys([*OWN_NAMES, *ran]) if name in ran]


def _curve(found_after: Tensor, first: float, last: float, most_queries: int) -> list[tuple[int, float]]:
    """Return the accuracy after so many queries for each input, from the clean figure to the robust one."""
    span = float(torch.tensor(max(most_queries, 2)).log10())
    marks = torch.logspace(0, span, _CURVE_POINTS).round().long().unique()
    fallen = torch.searchsorted(found_after.sort().values, marks, right=True) / max(1, len(found_after))
    return [(int(mark), first - (first - last) * float(share)) for mark, share in zip(marks, fallen)]


def by_class(members: Tensor, right: Tensor, robust: Tensor, names: Sequence[str]) -> list[ClassFigures]:
    inputs, classes = members.nonzero().unbind(1)
    counts, clean, attacked = (classes.bincount(weights).tolist() for weights in (None, right[inputs], robust[inputs]))
    return [
        ClassFigures(
            index=index,
            inputs=count,
            clean_accuracy=clean[index] / count,
            robust_accuracy=attacked[index] / count,
            name=class_name(index, names),
        )
        for index, count in enumerate(counts)
        if count
    ]
