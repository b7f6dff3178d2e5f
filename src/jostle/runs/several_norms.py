"""A run in several norms: one whole run for each, and the worst case for each input."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import torch

from jostle.arrays import as_tensor, like
from jostle.errors import InputError
from jostle.evaluation.findings import verdict
from jostle.evaluation.metrics import RadiusFigures, by_class, members_of
from jostle.evaluation.statistics import wilson_interval
from jostle.report import Report, threat_text
from jostle.report.report import FORMAT_VERSION
from jostle.runs import files
from jostle.runs.folder import MANIFEST
from jostle.threats.threat import REGIONS

INDEX = "norms.json"


@dataclass(frozen=True)
class _Index:
    norms: list[str]  # each has a run folder of that name
    format_version: int = FORMAT_VERSION


def run_in_turn(runs: Mapping[str, Callable[[Path | None], Report]], out: Path | None) -> Report:
    """Each run is given its folder."""
    if out is not None:
        _claim(out, list(runs))
    report = worst_case({norm: run(None if out is None else out / norm) for norm, run in runs.items()})
    if out is not None:
        files.write_atomically(out / "report.html", report.html().encode(errors="replace"))
        files.write_atomically(out / "report.json", report.json().encode())
    return report


def folders_by_norm(path: Path) -> dict[str, Path]:
    """None, for a run in one norm."""
    if not (index := path / INDEX).is_file():
        return {}
    norms = files.decoded(index, files.read_versioned(index)[1], _Index).norms
    if not norms or not set(norms) <= set(REGIONS):
        raise files.damaged(index, "it names no norm that jostle knows")
    return {norm: path / norm for norm in norms}


def _claim(out: Path, norms: list[str]) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder for the run.")
    earlier = list(folders_by_norm(out))
    taken = any((out / name).exists() for name in (MANIFEST, "report.json", "report.html"))
    if sorted(earlier) != sorted(norms) and (earlier or taken):
        raise InputError(f"{out} holds another run or report than one in {' and '.join(norms)}. Choose another folder.")
    out.mkdir(parents=True, exist_ok=True)
    files.write_atomically(out / INDEX, msgspec.json.encode(_Index(norms)))


def worst_case(by_norm: dict[str, Report]) -> Report:
    reports, first = list(by_norm.values()), next(iter(by_norm.values()))
    counted = torch.ones(len(first.robust), dtype=torch.bool)
    counted[first.left_out] = False
    count = int(counted.sum())
    accuracy = torch.stack([_column(one, "accuracy")[:, -1].double() for one in reports]).amin(0)
    total = float(accuracy.sum())
    proved = torch.stack([as_tensor("proved", one.proved).cpu() for one in reports]).all(0)
    doubt = sum(one.robust_accuracy - one.estimated_floor for one in reports if one.estimated_floor is not None)
    all_proved = all(one.proved_accuracy is not None for one in reports)
    figures = RadiusFigures(
        eps=first.by_radius[-1]["eps"] if first.has_radius else 0,
        robust_accuracy=total / count,
        interval=wilson_interval(total, count),
        estimated_floor=max(int(proved.sum()) / count, total / count - doubt),
        proved_accuracy=int(proved.sum()) / count if all_proved else None,
    )
    findings = [
        replace(finding, summary=f"In {norm.capitalize()}: {finding.summary}")
        for norm, one in by_norm.items()
        for finding in one.findings
    ]
    members = members_of([_column(first, "truth")]) & counted[:, None]
    settings = first.settings.copy()
    settings["norm"], settings["budget"] = ",".join(by_norm), sum(one.settings["budget"] for one in reports)
    settings["eps"] = [" or ".join(map(threat_text.ball, reports))] * first.has_radius
    return replace(
        first,
        verdict=verdict(findings),
        findings=sorted(findings, key=lambda finding: ("inconclusive", "masked", "remark").index(finding.severity)),
        robust_accuracy=figures["robust_accuracy"],
        interval=figures["interval"],
        estimated_floor=figures["estimated_floor"] if first.has_radius else None,
        proved_accuracy=figures["proved_accuracy"],
        by_radius=[figures] * first.has_radius,
        by_class=by_class(members, _column(first, "clean_right").double(), accuracy, first._store.spec().class_names),
        robust=like(first.robust, accuracy > 0.5),
        proved=like(first.proved, proved),
        queries=sum(one.queries for one in reports),
        errors=sum(one.errors for one in reports),
        retried_rows=sum(one.retried_rows for one in reports),
        broken_by=_first_to_break(reports),
        threat=[one.threat[-1] for one in reports],
        notes=list(dict.fromkeys(note for one in reports for note in one.notes)),
        settings=settings,
        pgd_accuracy=None,
        curve=[],
        examples=None,
        distance=None,
        safe_distance=None,
        estimated_distance=None,
        median_distance=None,
        distance_curve=[],
        by_norm=by_norm,
        _adversarial=lambda: _first_examples(reports),
        _gallery=lambda: [shown for one in reports for shown in _shown(one, 8 // len(reports))],
    )


def _column(report: Report, name: str) -> torch.Tensor:
    store = report._store
    return torch.cat([getattr(store.summary(number).outcomes, name) for number in range(store.spec().shards)])


def _shown(report: Report, count: int) -> list[Any]:
    norm = report.settings["norm"].capitalize()
    return [replace(example, title=f"{example.title}, in {norm}") for example in report._gallery()[:count]]


def _first_to_break(reports: list[Report]) -> dict[str, int]:
    """With a radius, each input counts once, for the first norm in which it fell."""
    counts = {finder: 0 for one in reports for finder in one.broken_by}
    unbroken = torch.ones(len(reports[0].robust), dtype=torch.bool)
    for one in reports:
        shards = [one._store.summary(number).outcomes for number in range(one._store.spec().shards)]
        for finder in one.broken_by:
            found = torch.cat([outcomes.found_by(finder) for outcomes in shards]) & unbroken
            counts[finder] += int(found.sum())
            unbroken &= ~found | (not one.has_radius)
    return counts


def _first_examples(reports: list[Report]) -> Any:
    """For each input, that of the first norm in which it fell."""
    points = as_tensor("adversarial", reports[-1].adversarial).clone()
    for one in reversed(reports):
        fell = ~as_tensor("robust", one.robust)
        own = as_tensor("adversarial", one.adversarial)
        dtype = torch.promote_types(points.dtype, own.dtype)  # Of uint8 data, only L0's examples may be uint8.
        points = points.to(dtype)
        points[fell] = own[fell].to(dtype)
    return like(reports[0].adversarial, points)
