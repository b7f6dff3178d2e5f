"""The figures by which a scan ranks its threats."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from jostle.arrays import as_tensor
from jostle.evaluation.distances import finite
from jostle.report.results import Results

# These remarks say that a stronger search may find more.
LEAVE_A_RANGE = "calls_alone", "partial_search", "short_search"


@dataclass(frozen=True)
class ScanRow:
    """This is what one threat did to the inputs that the model gets right."""

    name: str
    title: str
    group: str
    mild: float | None  # The threat is judged at a change of this size. If None, it is judged over its whole range.
    report: Results = field(repr=False)

    @cached_property
    def falls(self) -> Tensor:
        """This is true for each input that is not robust at the mild change."""
        if self.report.distance is None or self.mild is None:
            return ~as_tensor("robust", self.report.robust).cpu()
        return as_tensor("distance", self.report.distance).cpu() <= self.report._wording.farthest_within(self.mild)

    @cached_property
    def half_fail_by(self) -> float | None:
        """This is the least change that turns half of the right answers wrong. It is None if changes have no size."""
        if self.report.distance is None:
            return None
        distances = as_tensor("distance", self.report.distance)
        return float(distances[distances > 0].median()) if (distances > 0).any() else 0.0

    @property
    def accuracy(self) -> float:
        return int((~self.falls).sum()) / self.report.counted_inputs

    @property
    def lost(self) -> float:
        """This share of the right answers goes wrong at the mild change."""
        clean = self.report.clean_accuracy + (self.report.clean_rejected or 0)
        return max(0.0, 1 - self.accuracy / clean) if clean else 0.0

    @property
    def mild_in_words(self) -> str:
        return "any allowed change" if self.mild is None else self.report._wording.spelt(self.mild)

    @property
    def median_in_words(self) -> str:
        """Half of the right answers go wrong by a change of this size."""
        median = self.half_fail_by
        if median is None:
            return "any other value" if self.lost >= 0.5 else "not in range"
        return "not in range" if math.isinf(median) else self.report._wording.spelt(median)

    @property
    def may_be_worse(self) -> bool:
        return any(finding.cause in LEAVE_A_RANGE for finding in self.report.findings)

    def figures(self) -> dict[str, Any]:
        median = self.half_fail_by
        names = {"name": self.name, "title": self.title, "group": self.group, "verdict": self.report.verdict}
        return names | {
            "mild": self.mild,
            "accuracy": self.accuracy,
            "lost": self.lost,
            "half_fail_by": median and finite(median),
        }


def ranked(rows: Sequence[ScanRow]) -> list[ScanRow]:
    """Keep the groups in their order, and put the threat that does most harm first in each."""
    groups = list(dict.fromkeys(row.group for row in rows))

    def place(row: ScanRow) -> tuple[int, float, float]:
        return groups.index(row.group), -row.lost, (row.half_fail_by or math.inf) / (row.mild or 1)

    return sorted(rows, key=place)


class WeakClass(NamedTuple):
    name: str
    inputs: int
    clean_accuracy: float
    accuracy: float  # This is the mean over the threats, each at its mild change.
    worst_threat: str


def weakest_classes(rows: Sequence[ScanRow], most: int) -> list[WeakClass]:
    """Rank the classes that the model ever gets right by how much of that the threats take away."""
    first, classes = rows[0].report, []
    members, stands = first._members(), torch.stack([~row.falls for row in rows]).double()
    for entry in first.by_class:
        if entry["clean_accuracy"]:
            by_threat = stands[:, members[:, entry["index"]]].sum(1) / entry["inputs"]
            worst = rows[int(by_threat.argmin())].title
            classes.append(
                WeakClass(entry["name"], entry["inputs"], entry["clean_accuracy"], float(by_threat.mean()), worst)
            )
    losing = [one for one in classes if one.accuracy < one.clean_accuracy]
    return sorted(losing, key=lambda one: (one.accuracy / one.clean_accuracy, -one.inputs))[:most]
