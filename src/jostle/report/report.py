"""What an evaluation found, in each form that it can be shown in."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any

from jostle.evaluation.distances import finite
from jostle.models.torch_settings import own_settings
from jostle.report import charts, curve_files, junit, markdown, page, text
from jostle.report.contents import FORMAT_VERSION, Contents
from jostle.report.gates import Gate, check
from jostle.report.page import Example
from jostle.report.results import Results


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Report(Results):
    """Accuracies are fractions. With several radii, the main figures are for the largest.

    Attributes:
        verdict: "consistent", "masked" or "inconclusive".
        robust_accuracy: An upper bound on the truth. For a random model, the expected accuracy.
        interval: Its 95% Wilson interval, which covers the choice of inputs and not the weakness of attacks.
        estimated_floor: Where the figure rests on calls alone, an estimate of how low gradients might have brought
            it. Where gradients hold up, it is the figure. None in a report of format 1.
        proved_accuracy: A lower bound on the truth: the share that is proved robust. None if no prover could run.
        proved: For each input, whether it is.
        findings: What the checks noticed, gravest first.
        robust, queries, errors: For each input: whether it outlasted every attack, the model rows spent on it, and
            how many of those were answered with NaN or infinity.
        adversarial: For each input, the verified example, or else the point that came closest.
        by_radius, by_class: The figures for each radius and for each true class.
        broken_by: How many inputs each attack added to those before it.
        pgd_accuracy: What plain PGD would have claimed at the smallest radius; None if it cannot run.
        curve: Pairs of queries for each input, and the accuracy left after so many.
        changed_columns: For a table, how many examples changed each column.
        changes: For a table or a transform, what each example changed, by its input: "amount 412 to 389".
        predicted: For each input, the class that `adversarial` is taken for, in the form that the labels have.
        parameters: With `threat=`, a dict from each kind to its amount in `adversarial`, for each input.
        examples: For files that were written, their `path`, and how many were `written` and `rejected`. Where
            examples had to be rounded to 8 bits, `inputs` lists those that survived it.
        retried_rows: Rows that a served model was sent again, beyond `queries`.
        threat: For each radius, what was really searched: steps of the grid, or each column's radius and bounds.
        clean_rejected: With `reject`, the share of clean inputs that got no answer.
        left_out: The inputs whose true class is the target. They count in no figure, and are not `robust`.
        distance: With no eps, for each input, that of its nearest verified example: infinite if nothing broke it, and
            0 if it was wrong from the start or could not be searched. `robust` is then true where it is infinite.
        safe_distance: With no eps and a prover, for each input, a distance within which it is proved robust.
        median_distance: Over the inputs whose distance is above 0.
        distance_curve: Accuracy against eps, with its interval, the share that is proved, and any estimated floor.
        estimated_distance: With no eps, where the distances rest on calls alone: for each input, an estimate of how
            near gradients might have come. It is 0 where nothing could be measured.
        by_norm: With several norms, each one's own report. The other figures are then the worst case for each input.
    """

    by_norm: Mapping[str, "Report"] = field(default_factory=dict)
    _adversarial: Callable[[], Any]
    _gallery: Callable[[], list[Example]]

    @cached_property
    def adversarial(self) -> Any:
        with own_settings():
            return self._adversarial()

    def gates(self, **limits: Any) -> list[Gate]:
        """Return the `name`, `outcome` and `message` of each gate. The three renderers take the same limits.

        They are `min_robust_accuracy`, `min_proved_accuracy` and `min_class_accuracy`. The last is a share for the
        robust accuracy of every class, or a dict of shares by class, in which "*" stands for the rest.
        """
        if limits:
            self._require_radius()
        return check(self, **limits)

    def json(self) -> str:
        public = {part.name: getattr(self, part.name) for part in fields(Contents)}
        content = {"format_version": FORMAT_VERSION, **public, "findings": [asdict(one) for one in self.findings]}
        if self.distance is not None and self.median_distance is not None:
            content["distance"] = [finite(one) for one in self.distance.tolist()]
            content["median_distance"] = finite(self.median_distance)
        if self.estimated_distance is not None:
            content["estimated_distance"] = [finite(one) for one in self.estimated_distance.tolist()]
        if self.by_norm:
            content["by_norm"] = {norm: json.loads(one.json()) for norm, one in self.by_norm.items()}
        return json.dumps(content, default=lambda array: array.tolist(), allow_nan=False)

    def html(self, **limits: Any) -> str:
        """Return one self-contained page."""
        with own_settings():
            return page.render(self, self._gallery(), self.gates(**limits))

    def svg(self) -> str:
        """Return the curves of accuracy as one picture."""
        return curve_files.as_svg(charts.charts_of(self))

    def csv(self) -> str:
        """Return the accuracy at each radius as a table."""
        return curve_files.as_csv_text(self.by_norm or {self.settings["norm"]: self})

    def junit(self, **limits: Any) -> str:
        """Return JUnit XML, with a test for the verdict and one for each gate."""
        return junit.render(self, self.gates(**limits))

    def markdown(self, **limits: Any) -> str:
        return markdown.render(self, self.gates(**limits))

    def __repr__(self) -> str:
        return text.summary(self)

    def _repr_html_(self) -> str:
        return page.in_a_frame(self.html())
