"""Compare runs, and decide whether the last is worse than the first."""

from jostle.comparison import formats
from jostle.comparison.difference import (
    CLEAN,
    SAME_DISTANCE,
    ComparedRuns,
    Difference,
    difference,
    robust_figure,
    significant_losses,
    steps_by_figure,
)
from jostle.comparison.run import Run, require_comparable
from jostle.comparison.statistics import ALPHA, sign_test
from jostle.evaluation.schedule import EFFORTS
from jostle.report.page import in_a_frame


class Comparison(ComparedRuns):
    """A comparison sets each run against the first.

    Attributes:
        outcome: "failed" if the last run is significantly worse than the first; else "inconclusive" if a run is,
            or if a weaker search may hide a loss; else "passed".
        conclusion: The reason for the outcome, in words.
        differences: Each later run's change in clean accuracy, and in robust accuracy at each radius or in distance.
        worse_in: Those in which the last run is significantly worse, allowing for how many figures were tested.
        difference: The one that decides: the first of those, or else the last run's at the largest radius.
        counted: The indices of the inputs that count.
    """

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    def markdown(self) -> str:
        return formats.as_markdown(self)

    def latex(self) -> str:
        """Return a `tabular`, which needs the package booktabs."""
        return formats.as_latex(self)

    def html(self) -> str:
        """Return one self-contained page."""
        return formats.as_html(self)

    def __repr__(self) -> str:
        return formats.as_plain_text(self)

    def _repr_html_(self) -> str:
        return in_a_frame(self.html())


def compare_runs(runs: list[Run]) -> Comparison:
    first, *later = runs
    for run in later:
        require_comparable(first, run)
    left_out = frozenset[int]().union(*(run.left_out for run in runs))
    counted = [index for index in range(len(first.clean)) if index not in left_out]
    differences = [
        difference(run.name, figure, steps, counted)
        for run in later
        for figure, steps in steps_by_figure(first, run).items()
    ]
    worse_in = significant_losses(first, runs[-1], counted)
    differences[-1:-1] = [one for one in worse_in if one not in differences]  # This adds a point of the whole curve.
    of_the_last = [one for one in differences if one.run == runs[-1].name]
    outcome, conclusion = _decision(runs, of_the_last, worse_in)
    return Comparison(
        runs=runs,
        counted=counted,
        differences=differences,
        worse_in=worse_in,
        outcome=outcome,
        conclusion=conclusion,
        notes=_notes_on_losses(of_the_last, worse_in) + _notes(runs),
    )


def _decision(runs: list[Run], of_the_last: list[Difference], worse_in: list[Difference]) -> tuple[str, str]:
    first, last, main = runs[0], runs[-1], of_the_last[-1]
    unsound = [run.name for run in runs if run.verdict == "inconclusive"]
    if worse_in and first.name not in unsound and last.name not in unsound:
        where = "" if worse_in[0] == main else f" {_place(worse_in[0])}"
        evidence = formats.evidence(worse_in[0])
        return "failed", f"{last.name} is significantly worse than {first.name}{where}: {evidence}."
    if unsound:
        return "inconclusive", f"The figures of {' and '.join(unsound)} cannot be relied on. See the findings there."
    how = "" if last.is_partial else ", by calls alone"
    is_first_as_weak = first.may_fall_short and not _had_less(last, first)
    if last.distances is not None and last.may_fall_short and not is_first_as_weak:
        return "inconclusive", (
            f"{last.name} was searched less well than {first.name}{how}, which lengthens every distance. "
            f"{last.to_settle}"
        )
    if hidden := _losses_that_may_be_hidden(first, last, of_the_last):
        return "inconclusive", (
            f"{last.name} was searched less well than {first.name}{how}. That may hide {hidden:,} more "
            f"losses, enough to make it significantly worse. {last.to_settle}"
        )
    standing = "significantly better" if main.significant else "not significantly worse"
    return "passed", f"{last.name} is {standing} than {first.name}: {formats.evidence(main)}."


def _place(one: Difference) -> str:
    if one.figure == CLEAN:
        return "on clean inputs"
    return f"in robust accuracy at {one.figure.removeprefix(robust_figure(''))}"


def _losses_that_may_be_hidden(first: Run, last: Run, of_the_last: list[Difference]) -> int:
    """Return how many losses a weaker search may have missed at some radius, if they would be significant."""
    if first.in_doubt is None or last.in_doubt is None:
        return 0
    _, *others, main = of_the_last
    doubts = [(main, first.in_doubt, last.in_doubt)]
    doubts += zip(others, first.in_doubt_elsewhere, last.in_doubt_elsewhere)
    for one, before, after in doubts:
        # Searches of the same kind and strength miss about as much, so between those the estimated ranges cancel.
        weaker = not before or _had_less(last, first)
        hidden = after - before
        losses = one.losses + hidden
        level = ALPHA if one is main else ALPHA / 2 / len(others)
        if weaker and hidden > 0 and losses > one.gains and sign_test(losses, one.gains) < level:
            return hidden
    return 0


def _had_less(run: Run, other: Run) -> bool:
    return run.budget < other.budget or EFFORTS[run.effort].budget < EFFORTS[other.effort].budget


def _notes_on_losses(of_the_last: list[Difference], worse_in: list[Difference]) -> list[str]:
    if worse_in:
        return [f"{one.run} is also worse {_place(one)}: {formats.evidence(one)}." for one in worse_in[1:]]
    return [
        f"{one.run} looks worse {_place(one)}, but among so many figures, chance may account for that."
        for one in of_the_last
        if one.worse
    ]


def _notes(runs: list[Run]) -> list[str]:
    first, *later = runs
    notes = []
    for run in later:
        if (run.effort, run.budget) != (first.effort, first.budget):
            notes.append(
                f"The searches differ: {first.effort} with a budget of {first.budget:,} for {first.name}, and "
                f"{run.effort} with {run.budget:,} for {run.name}. A weaker search makes a model look better."
            )
        if run.question.shape != first.question.shape:
            shapes = f"{first.question.shape} for {first.name}, and {run.question.shape} for {run.name}"
            notes.append(f"The same files were brought to different shapes: {shapes}.")
    notes += [
        f"The figure of {run.name} rests on calls alone. Gradients might have broken {run.in_doubt:,} more inputs."
        for run in runs
        if run.in_doubt
    ]
    if any(0 < chance < 1 for run in runs for chances in (run.clean, *run.robust.values()) for chance in chances):
        notes.append("A model is random, so each input counts by the change in its chance, and the test is cautious.")
    if first.distances is not None:
        notes.append(
            f"An input is lost if its nearest example came more than {SAME_DISTANCE:.0%} nearer, and gained if it "
            "went as much farther. For the distance, points are the share of inputs gained, less the share lost."
        )
    return notes
