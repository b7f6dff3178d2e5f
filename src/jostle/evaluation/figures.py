"""From shards to the numbers in a report."""

from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from jostle.errors import InputError
from jostle.evaluation.bench import ATTACKS
from jostle.evaluation.checks import run_checks
from jostle.evaluation.evidence import pool
from jostle.evaluation.findings import Facts, verdict
from jostle.evaluation.shard import UNBROKEN, Shard
from jostle.evaluation.statistics import wilson_interval

_BLANK = {
    "truth": -1,
    "correct": 0.0,
    "broken_at": UNBROKEN,
    "broken_by": -1,
    "found_after": 0,
    "queries": 0,
    "errors": 0,
}


def figures(shards: list[Shard], starts: list[int], radii: list[float], given: Facts, targeted: bool) -> dict[str, Any]:
    """The report's fields, as plain JSON. `given` holds the facts that do not come from the shards."""
    sizes, count = torch.tensor(starts).diff().tolist(), starts[-1]

    def joined(name: str, blank: Any, *shape: int) -> Tensor:
        return torch.cat([s.tensors.get(name, torch.full((n, *shape), blank)) for s, n in zip(shards, sizes)])

    each = {name: joined(name, blank) for name, blank in _BLANK.items()}
    finished = torch.tensor([[s.finished(radius) for radius in range(len(radii))] for s in shards])
    finished = finished.repeat_interleave(torch.tensor(sizes), 0)
    right, clean = joined("right", 0.0, len(radii)).double() * finished, float(each["correct"].double().mean())
    each["queries"] = each["queries"] + joined("checks", 0) + joined("last_check", 0)
    counted = ~left_out(each["truth"], joined("labels", -2), targeted)
    if not counted.any():
        raise InputError("Every input is of the target class, so there is nothing to attack. Pass the class to reach.")
    right, overall = right * counted[:, None], clean
    clean, count = float(each["correct"][counted].double().mean()), int(counted.sum())
    begun = [shard for shard in shards if shard.model]
    classes = max((shard.model["reader"]["classes"] for shard in begun), default=2)
    known = replace(
        given,
        clean_accuracy=overall,
        classes=classes,
        random=any(shard.model["random"] for shard in begun),
        overruled=any(shard.model["reader"].get("overruled") for shard in begun),
        true_classes=len(each["truth"].unique()),
    )
    facts = [
        replace(
            known,
            evidence=pool(shard.evidence[radius] for shard in shards if len(shard.evidence) > radius),
            unfinished=(~finished[:, radius]).nonzero()[:, 0].tolist(),
            movable=radii[radius] > 0,
        )
        for radius in range(len(radii))
    ]
    findings = run_checks(facts)
    by_radius: list[dict[str, Any]] = [
        {
            "eps": eps,
            "robust_accuracy": float(column.sum()) / count,
            "interval": wilson_interval(float(column.sum()), count),
        }
        for eps, column in zip(radii, right.T)
    ]
    broken = each["broken_by"] >= 0
    ran = {stage.split()[1] for shard in shards for stage in shard.done}  # as against a probe of the same name
    wins = {name: int((each["broken_by"] == number).sum()) for number, name in enumerate(ATTACKS)}
    noted = {name for name in ran for part in facts if f"won by {name}" in part.evidence}
    return {
        "verdict": verdict(findings),
        "clean_accuracy": clean,
        "robust_accuracy": by_radius[-1]["robust_accuracy"],
        "interval": by_radius[-1]["interval"],
        "findings": [asdict(finding) for finding in findings],
        "by_radius": by_radius,
        "broken_by": {name: count for name, count in wins.items() if count or name in noted},
        "pgd_accuracy": _pgd_claim({name: values[counted] for name, values in each.items()}, facts),
        "curve": _curve(each["found_after"][broken], clean, by_radius[-1]["robust_accuracy"], each["queries"]),
        "by_class": _by_class(torch.where(counted, each["truth"], -1), each["correct"], right[:, -1]),
        "retried_rows": sum(shard.retried for shard in shards),
        "left_out": (~counted).nonzero()[:, 0].tolist(),
        "robust": (right[:, -1] > 0.5).tolist(),
        "queries": each["queries"].tolist(),
        "errors": each["errors"].tolist(),
    }


def left_out(truth: Tensor, aims: Tensor, targeted: bool) -> Tensor:
    """An input of the target class cannot be attacked, so it says nothing about robustness."""
    return (truth == aims) & targeted


def _pgd_claim(each: dict[str, Tensor], facts: list[Facts]) -> float | None:
    """With several radii, PGD only meets the survivors of smaller ones, so its claim is known for the first alone."""
    if "won by pgd" not in facts[0].evidence or facts[0].unfinished:
        return None
    fell = (each["broken_at"] == 0) & (each["broken_by"] == ATTACKS.index("pgd"))
    return float((each["correct"].double() * ~fell).mean())


def _curve(found_after: Tensor, clean: float, robust: float, queries: Tensor) -> list[tuple[int, float]]:
    """Accuracy after so many queries for each input, from the clean figure to the robust one."""
    marks = torch.logspace(0, float(queries.max().clamp(min=2).log10()), 60).round().long().unique()
    fallen = torch.searchsorted(found_after.sort().values, marks, right=True) / max(1, len(found_after))
    return [(int(mark), clean - (clean - robust) * float(share)) for mark, share in zip(marks, fallen)]


def _by_class(truth: Tensor, correct: Tensor, right: Tensor) -> list[dict[str, Any]]:
    known = truth >= 0
    counts, clean, robust = (truth[known].bincount(w) for w in (None, correct[known].double(), right[known]))
    return [
        {"index": k, "inputs": n, "clean_accuracy": float(clean[k]) / n, "robust_accuracy": float(robust[k]) / n}
        for k, n in enumerate(counts.tolist())
        if n
    ]
