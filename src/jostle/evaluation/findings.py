"""What a diagnostic is told and returns, and how findings add up to a verdict."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from jostle.engine.objectives import Objective, WithinRadius
from jostle.evaluation.measurements import Measurements
from jostle.evaluation.tally import Tally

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
    evidence: Mapping[str, int | float] = field(default_factory=dict)
    inputs: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.cause.replace('_', ' ').capitalize()}: {self.summary} {self.advice}"


@dataclass(frozen=True, kw_only=True)
class Facts:
    """A diagnostic is told these about one radius, over all shards."""

    measured: Measurements
    objective: Objective
    rests_on_calls: bool  # No gradient could be relied on.
    scores_mislead: bool
    count: int
    clean_accuracy: float
    abstained: float  # This share of the clean inputs got no answer.
    chance: float  # This is the accuracy of guessing.
    true_classes: int  # The inputs are of so many classes.
    values: int  # One input has so many.
    budget: int  # One input may have so many queries, over all radii.
    radii: int
    is_largest_radius: bool
    black_box: bool  # Nobody expected a gradient.
    movable: bool  # The threat allows some change.
    unfinished: list[int]
    failure: str
    changed: bool  # The model's answers changed in mid-run.
    random: bool
    overruled: bool  # The model's own decisions differ from its highest scores.
    truncated: bool  # Its replies hold only the top few scores.

    @property
    def has_radius(self) -> bool:
        return isinstance(self.objective, WithinRadius)

    @property
    def survivors(self) -> int:
        return self.measured[Tally].survivors

    @property
    def broke(self) -> str:
        """These words say what an attack did to the inputs that it won."""
        return "broke" if self.has_radius else "found a clearly nearer example for"

    @property
    def what_to_quote(self) -> str:
        """The figure is recommended only where a gradient was checked against the model, or no survivor is left."""
        advice = "Do not quote PGD or other gradient attacks on this model"
        return f"{advice}." if self.rests_on_calls and self.survivors else f"{advice}; quote this figure."


def verdict(findings: Iterable[Finding]) -> str:
    severities = {finding.severity for finding in findings}
    return next((severity for severity in ("inconclusive", "masked") if severity in severities), "consistent")


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: ("inconclusive", "masked", "remark").index(finding.severity))
