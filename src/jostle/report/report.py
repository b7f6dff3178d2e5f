"""What an evaluation found."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, TypedDict

from jostle.errors import InputError
from jostle.evaluation.distances import GRID_SLACK, finite
from jostle.evaluation.metrics import Figures
from jostle.models.torch_settings import own_settings
from jostle.report import distance_text, junit, markdown, page, text
from jostle.report.gallery import Example
from jostle.report.gates import Gate, check, checked_share
from jostle.threats.table import LEAST_SHARE

FORMAT_VERSION = 2  # of report.json, and of every other file in a run folder
NO_GATE_WITHOUT_EPS = "A gate is on the accuracy at one radius, and this run has none. Give eps, as in --eps 8/255."


class Settings(TypedDict, total=False):
    model: str
    data: str | None
    inputs: int
    shape: list[int]
    norm: str
    eps: list[str]
    bounds: str
    mean: list[float] | None
    std: list[float] | None
    grid: bool
    targeted: bool
    effort: str
    budget: int
    seed: int
    batch_size: int | None
    surrogates: list[str]
    versions: dict[str, str]
    attacks: list[str]
    prove: bool | float
    sample: list[int]
    unsampled_classes: list[str]
    goal: str
    output: str


class _SinceConstraints(TypedDict, total=False):
    decrease_only: bool
    one_hot: bool
    computed: str | None


class SearchedColumn(_SinceConstraints):
    name: str
    kind: str
    fixed: bool
    radius: float | None
    radius_from: str
    bounds: list[float | None] | None
    bounds_from: str
    categories: int | None
    increase_only: bool


class SearchedThreat(TypedDict, total=False):
    """Pairs are the least and the most, with None for no limit. A table has `columns` in place of the rest."""

    norm: str
    radius: list[float | None]
    bounds: list[float | None]
    fixed_share: float
    steps: list[float | None]
    step: float
    levels: int
    columns: list[SearchedColumn]
    max_changed: int
    one_hot: list[list[str]]
    rules: list[str]


class _SinceOffTheGrid(TypedDict, total=False):
    inputs: list[int]  # those whose examples survived, where they had to be rounded to 8 bits


class Written(_SinceOffTheGrid):
    path: str
    written: int
    rejected: int


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Contents(Figures):
    """report.json."""

    threat: list[SearchedThreat] = field(default_factory=list)
    changed_columns: dict[str, int] | None
    changes: dict[int, str] = field(default_factory=dict)
    examples: Written | None
    settings: Settings
    notes: list[str]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Report(Contents):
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
        changes: For a table, what each example changed, by its input: "amount 412 to 389, channel web to pos".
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

    _adversarial: Callable[[], Any]
    _gallery: Callable[[], list[Example]]
    _store: Any  # for `compare`
    _seconds: float = 0.0  # how long the call to `evaluate` took; a run folder does not record it
    by_norm: dict[str, "Report"] = field(default_factory=dict)

    @cached_property
    def adversarial(self) -> Any:
        with own_settings():
            return self._adversarial()

    @property
    def has_radius(self) -> bool:
        return bool(self.by_radius)

    def accuracy_at(self, eps: float) -> float:
        """For a run with no eps: the share of inputs whose nearest example lies beyond this one.

        On a grid, an eps between 0 and one step is refused, since nothing so near was searched.
        """
        return self._share_beyond(self.distance, eps, "accuracy_at")

    def estimated_floor_at(self, eps: float) -> float:
        """For a run with no eps: how low gradients might have brought `accuracy_at(eps)`."""
        distance = self.distance if self.estimated_distance is None else self.estimated_distance
        return self._share_beyond(distance, eps, "estimated_floor_at")

    def _share_beyond(self, distance: Any, eps: float, name: str) -> float:
        if distance is None:
            raise InputError(f"{name} is for a run with no eps, in one norm. Read by_radius or by_norm.")
        return int((distance > self._farthest_within(eps)).sum()) / (len(distance) - len(self.left_out))

    def _farthest_within(self, eps: float) -> float:
        """Return the largest distance that a run at this eps would allow, with room for rounding."""
        if eps <= 0:
            return eps
        if distance_text.is_table(self):
            # The next step of a whole number lies a mere hair beyond the share that ends at the step before.
            return max(eps * (1 + 1e-13), LEAST_SHARE)
        step = distance_text.grid_step(self)
        if eps < step * (1 - GRID_SLACK):
            raise InputError(
                f"eps is {eps:g}, and this run searched nothing under one step of its grid, "
                f"{distance_text.spelt(self, step)}. If the model takes floats, run again with levels='off'."
            )
        return eps + GRID_SLACK * step if step else eps * (1 + 1e-5)

    def gate(self, min_robust_accuracy: float) -> str:
        """The release gate: "passed", "failed", or "inconclusive" if the run is or the threshold lies in its range."""
        self._require_radius()
        least = checked_share("min_robust_accuracy", min_robust_accuracy) - 1e-12
        if self.verdict == "inconclusive":
            return "inconclusive"
        if self.robust_accuracy < least:
            return "failed"
        return "inconclusive" if self.estimated_floor is not None and self.estimated_floor < least else "passed"

    def proof_gate(self, min_proved_accuracy: float) -> str:
        """As `gate`, for the share that is proved. It is "inconclusive" if no prover could run."""
        self._require_radius()
        least = checked_share("min_proved_accuracy", min_proved_accuracy) - 1e-12
        if self.verdict == "inconclusive" or self.proved_accuracy is None:
            return "inconclusive"
        return "failed" if self.proved_accuracy < least else "passed"

    def passes(self, min_robust_accuracy: float) -> bool:
        return self.gate(min_robust_accuracy) == "passed"

    def gates(self, **limits: Any) -> list[Gate]:
        """The `name`, `outcome` and `message` of each gate. `html`, `junit` and `markdown` take the same limits.

        They are `min_robust_accuracy`, `min_proved_accuracy` and `min_class_accuracy`. The last is a share for the
        robust accuracy of every class, or a dict of shares by class, in which "*" stands for the rest.
        """
        if limits:
            self._require_radius()
        return check(self, **limits)

    def _require_radius(self) -> None:
        if not self.has_radius:
            raise InputError(NO_GATE_WITHOUT_EPS)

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
        """One self-contained page."""
        with own_settings():
            return page.render(self, self._gallery(), self.gates(**limits))

    def junit(self, **limits: Any) -> str:
        """JUnit XML, with a test for the verdict and one for each gate."""
        return junit.render(self, self.gates(**limits))

    def markdown(self, **limits: Any) -> str:
        return markdown.render(self, self.gates(**limits))

    def __repr__(self) -> str:
        return text.summary(self)

    def _repr_html_(self) -> str:
        return page.in_a_frame(self.html())
