"""What a check returns, and how findings add up to a verdict."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from jostle.evaluation.evidence import Evidence

Severity = Literal["remark", "masked", "inconclusive"]


@dataclass(frozen=True)
class Finding:
    """Something that the evaluation noticed.

    Attributes:
        cause: A fixed name, such as "zero_gradient". docs/checks.md lists them.
        severity: The verdict that it leads to, or "remark" if it changes nothing.
        summary: What was seen, in words.
        advice: What to do about it.
        evidence: What was seen, in numbers.
        inputs: The indices of the inputs concerned.
    """

    cause: str
    severity: Severity
    summary: str
    advice: str
    evidence: dict[str, Any] = field(default_factory=dict)
    inputs: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.cause.replace('_', ' ').capitalize()}: {self.summary} {self.advice}"


@dataclass(frozen=True)
class Facts:
    """All that the checks are told, for one radius."""

    evidence: Evidence
    count: int
    clean_accuracy: float
    classes: int
    values: int  # in one input
    budget: int  # for one input, over all radii
    radii: int
    black_box: bool  # nobody expected a gradient
    table: bool
    movable: bool  # eps is above zero
    unfinished: list[int]
    failure: str
    random: bool
    changed: bool = False  # the model's answers, in mid-run
    overruled: bool = False  # its own decisions differ from its highest scores
    true_classes: int = 2  # among the inputs


def verdict(findings: Iterable[Finding]) -> str:
    severities = {finding.severity for finding in findings}
    return next((severity for severity in ("inconclusive", "masked") if severity in severities), "consistent")
