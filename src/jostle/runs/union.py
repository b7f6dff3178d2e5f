"""The union of several threats, such as several norms: one whole run for each, and the worst case for each input."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import torch

from jostle.arrays import as_tensor, like
from jostle.atomic import write_atomically
from jostle.engine.outcomes import Outcomes
from jostle.errors import InputError
from jostle.evaluation.figures import RadiusFigures, by_class
from jostle.evaluation.findings import gravest_first, verdict
from jostle.evaluation.statistics import wilson_interval
from jostle.report.contents import FORMAT_VERSION
from jostle.report.page import Example
from jostle.runs.store import files
from jostle.runs.store.folder import MANIFEST
from jostle.runs.stored_report import StoredReport
from jostle.spaces import NORMS

INDEX = "norms.json"


@dataclass(frozen=True)
class _Index:
    norms: list[str]  # Each has a run folder of that name.
    format_version: int = FORMAT_VERSION


def run_in_turn(runs: Mapping[str, Callable[[Path | None], StoredReport]], out: Path | None) -> StoredReport:
    """Make the runs, each of which is given its folder, and report the worst case."""
    if out is not None:
        _claim(out, list(runs))
    report = worst_case({norm: run(None if out is None else out / norm) for norm, run in runs.items()})
    if out is not None:
        write_atomically(out / "report.html", report.html().encode(errors="replace"))
        write_atomically(out / "report.json", report.json().encode())
    return report


def folders_by_threat(path: Path) -> dict[str, Path]:
    """Return the run folder of each threat in a union, or nothing for a run under one threat."""
    if not (index := path / INDEX).is_file():
        return {}
    norms = files.decoded(index, files.read_versioned(index)[1], _Index).norms
    if not norms or not set(norms) <= set(NORMS):
        raise files.damaged(index, "it names no norm that jostle knows")
    return {norm: path / norm for norm in norms}


def _claim(out: Path, norms: list[str]) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder for the run.")
    earlier = list(folders_by_threat(out))
    taken = any((out / name).exists() for name in (MANIFEST, "report.json", "report.html"))
    if sorted(earlier) != sorted(norms) and (earlier or taken):
        raise InputError(f"{out} holds another run or report than one in {' and '.join(norms)}. Choose another folder.")
    out.mkdir(parents=True, exist_ok=True)
    write_atomically(out / INDEX, msgspec.json.encode(_Index(norms)))


def worst_case(by_norm: dict[str, StoredReport]) -> StoredReport:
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
        replace(finding, summary=f"In {one._wording.title}: {finding.summary}")
        for one in reports
        for finding in one.findings
    ]
    members = first._members() & counted[:, None]
    settings = first.settings.copy()
    settings["norm"], settings["budget"] = ",".join(by_norm), sum(one.settings["budget"] for one in reports)
    settings["eps"] = [" or ".join(one._wording.headline() for one in reports)] if first.has_radius else []
    return replace(
        first,
        verdict=verdict(findings),
        findings=gravest_first(findings),
        robust_accuracy=figures["robust_accuracy"],
        interval=figures["interval"],
        estimated_floor=figures["estimated_floor"] if first.has_radius else None,
        proved_accuracy=figures["proved_accuracy"],
        by_radius=[figures] if first.has_radius else [],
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
        predicted=_first_predictions(reports),
        by_norm=by_norm,
        _adversarial=lambda: _first_examples(reports),
        _gallery=lambda: [shown for one in reports for shown in _shown(one, 8 // len(reports))],
    )


def _column(report: StoredReport, name: str) -> torch.Tensor:
    return torch.cat([getattr(outcomes, name) for outcomes in _outcomes(report)])


def _outcomes(report: StoredReport) -> list[Outcomes]:
    shards = map(report._store.summary, range(report._store.spec().shards))
    return [shard.outcomes for shard in shards if shard is not None]


def _shown(report: StoredReport, count: int) -> list[Example]:
    return [
        replace(example, title=f"{example.title}, in {report._wording.title}") for example in report._gallery()[:count]
    ]


def _first_to_break(reports: list[StoredReport]) -> dict[str, int]:
    """Count each attack's wins. With a radius, an input counts once, for the first threat under which it fell."""
    counts = {name: 0 for one in reports for name in one.broken_by}
    unbroken = torch.ones(len(reports[0].robust), dtype=torch.bool)
    for one in reports:
        shards = _outcomes(one)
        for name in one.broken_by:
            found = torch.cat([outcomes.found_by(name) for outcomes in shards]) & unbroken
            counts[name] += int(found.sum())
            unbroken &= ~found | (not one.has_radius)
    return counts


def _first_examples(reports: list[StoredReport]) -> Any:
    """Return each input's example under the first threat that broke it."""
    points = as_tensor("adversarial", reports[-1].adversarial).clone()
    for one in reversed(reports):
        fell = ~as_tensor("robust", one.robust)
        own = as_tensor("adversarial", one.adversarial)
        dtype = torch.promote_types(points.dtype, own.dtype)  # Of uint8 data, only L0's examples may be uint8.
        points = points.to(dtype)
        points[fell] = own[fell].to(dtype)
    return like(reports[0].adversarial, points)


def _first_predictions(reports: list[StoredReport]) -> Any:
    """Return the class that each of the first examples is taken for."""
    predicted = copy.deepcopy(reports[-1].predicted)
    for one in reversed(reports):
        if len(one.predicted) == len(predicted) > 0:  # Reports before format 3 hold none.
            predicted[~one.robust] = one.predicted[~one.robust]
    return predicted
