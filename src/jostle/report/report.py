"""What an evaluation found."""

import html
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any

from jostle.evaluation.findings import Finding
from jostle.evaluation.run_folder import FORMAT_VERSION
from jostle.report import page, text
from jostle.report.gallery import Example


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """Accuracies are fractions. With several radii, the main figures are for the largest.

    Attributes:
        verdict: "consistent", "masked" or "inconclusive".
        robust_accuracy: An upper bound on the truth. For a random model, the expected accuracy.
        interval: Its 95% Wilson interval, which covers the choice of inputs and not the weakness of attacks.
        findings: What the checks noticed, gravest first.
        robust, queries, errors: For each input: whether it outlasted every attack, the model rows spent on it, and
            how many of those were answered with NaN or infinity.
        adversarial: For each input, the verified example, or else the point that came closest.
        by_radius, by_class: The figures for each radius and for each true class.
        broken_by: How many inputs each attack added to those before it.
        pgd_accuracy: What plain PGD would have claimed at the smallest radius; None if it cannot run.
        curve: Pairs of queries for each input, and the accuracy left after so many.
        changed_columns: For a table, how many examples changed each column.
        examples: For files that were written, their `path`, and how many were `written` and `rejected`.
        retried_rows: Rows that a served model was sent again, beyond `queries`.
        threat: For each radius, what was really searched: steps of the grid, or each column's radius and bounds.
        left_out: The inputs whose true class is the target. They count in no figure, and are not `robust`.
    """

    verdict: str
    clean_accuracy: float
    robust_accuracy: float
    interval: tuple[float, float]
    findings: list[Finding]
    by_radius: list[dict[str, Any]]
    by_class: list[dict[str, Any]]
    broken_by: dict[str, int]
    pgd_accuracy: float | None
    curve: list[tuple[int, float]]
    changed_columns: dict[str, int] | None
    examples: dict[str, Any] | None
    retried_rows: int
    threat: list[dict[str, Any]]
    left_out: list[int]
    settings: dict[str, Any]
    notes: list[str]
    robust: Any
    queries: Any
    errors: Any
    _adversarial: Callable[[], Any]
    _gallery: Callable[[], list[Example]]

    @cached_property
    def adversarial(self) -> Any:
        return self._adversarial()

    def passes(self, min_robust_accuracy: float) -> bool:
        """The release gate. An inconclusive run never passes."""
        return self.verdict != "inconclusive" and self.robust_accuracy >= min_robust_accuracy - 1e-12

    def json(self) -> str:
        public = {field.name: getattr(self, field.name) for field in fields(self) if not field.name.startswith("_")}
        content = {"format_version": FORMAT_VERSION, **public, "findings": [asdict(one) for one in self.findings]}
        return json.dumps(content, default=lambda array: array.tolist(), allow_nan=False)

    def html(self) -> str:
        """One self-contained page."""
        return page.render(self, self._gallery())

    def __repr__(self) -> str:
        return text.summary(self)

    def _repr_html_(self) -> str:
        # In a frame, so that the page's styles stay out of the notebook.
        return f'<iframe sandbox srcdoc="{html.escape(self.html())}" style="width:100%;height:36em;border:0"></iframe>'
