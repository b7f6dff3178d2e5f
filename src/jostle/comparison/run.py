"""Hold what a comparison needs to know of a run, and refuse runs that did not ask the same question."""

from dataclasses import dataclass, field, replace

from jostle.errors import InputError
from jostle.spaces.linf import LinfBall
from jostle.threats import Threat


@dataclass(frozen=True, kw_only=True)
class Question:
    """A question is what the model was asked. Runs compare only if they share it."""

    data: str  # This and the next three are fingerprints.
    extra_inputs: str | None
    labels: str
    targets: str
    goal: str
    shape: list[int]
    columns: list[str]  # Only a table has these.
    radii: list[str]
    threats: list[Threat]
    predictions: list[object] | None  # They are given if they stand in for labels. An input with no reply has None.


@dataclass(frozen=True, kw_only=True)
class Run:
    """Lists have an entry for each input. A chance is 0 or 1, unless the model is random."""

    name: str
    model: str
    verdict: str
    headline: str
    question: Question
    titles: list[str]
    classes: list[str]
    left_out: frozenset[int]
    clean: list[float]  # This is the chance of a right answer.
    # This is the same under attack, by the name of the radius. The last is the main one.
    robust: dict[str, list[float]]
    eps: list[float]  # These are the radii as numbers, if they lie along one axis.
    # A run with no radius has these. They are 0 if wrong from the start, and infinite if unbroken.
    distances: list[float] | None = None
    grid_step: float = 0.0  # Nothing nearer than this was searched.
    against_queries: list[tuple[int, float]]
    effort: str
    budget: int
    by_calls: bool  # If true, no gradient could be relied on.
    is_partial: bool  # If true, only some of a finite set of changes were tried.
    to_settle: str  # This says how to narrow its estimated range.
    in_doubt: int | None  # The estimated range is so many inputs wide. Format 1 does not record it.
    in_doubt_elsewhere: list[int] = field(default_factory=list)  # This is the same for the smaller radii.

    @property
    def may_fall_short(self) -> bool:
        return self.by_calls or self.is_partial


def worst_case(whole: Run, by_norm: dict[str, Run]) -> Run:
    """Return a run that holds each norm's figures, and then their worst case, which is the main figure."""
    if any(run.distances is not None for run in by_norm.values()):
        raise InputError(f"{whole.name} has distances in several norms. Compare the folders of one norm at a time.")
    runs = dict(sorted(by_norm.items()))
    robust = {f"{norm} {radius}": chances for norm, run in runs.items() for radius, chances in run.robust.items()}
    largest = [list(run.robust.values())[-1] for run in runs.values()]
    question = replace(
        whole.question,
        radii=list(robust),
        threats=[threat for run in runs.values() for threat in run.question.threats],
    )
    robust["worst case"] = [min(chances) for chances in zip(*largest)]
    doubts = [doubt for run in runs.values() for doubt in (*run.in_doubt_elsewhere, run.in_doubt or 0)]
    return replace(whole, question=question, robust=robust, eps=[], in_doubt_elsewhere=doubts)


def require_comparable(first: Run, other: Run) -> None:
    if found := _differences_in_data(first, other) + _differences_in_threat(first.question, other.question):
        raise InputError(
            f"{first.name} and {other.name} cannot be compared. They differ in {'; '.join(found)}. Evaluate both "
            "models on the same inputs, with the same threat and goal."
        )


def _differences_in_data(first: Run, other: Run) -> list[str]:
    one, two = first.question, other.question
    found = []
    if len(first.clean) != len(other.clean):
        found.append(f"the data ({len(first.clean):,} inputs and {len(other.clean):,})")
    elif one.data != two.data:
        as_read = ", or the columns, types and categories that the models take" if one.columns else ""
        found.append(f"the data (the inputs or their order{as_read})")
    elif one.extra_inputs != two.extra_inputs:
        found.append("the extra inputs")
    elif one.labels != two.labels:
        found.append("the labels")
    elif one.predictions and two.predictions:
        unlike = sum(None not in pair and pair[0] != pair[1] for pair in zip(one.predictions, two.predictions))
        if unlike:
            found.append(f"the labels (none were given, and the models' own answers differ on {unlike:,} inputs)")
    if one.goal != two.goal:
        found.append(f"the goal ({one.goal} and {two.goal})")
    elif one.targets != two.targets and not found:
        found.append("the targets")
    return found


def _differences_in_threat(one: Question, two: Question) -> list[str]:
    first, other = one.threats[0], two.threats[0]
    if first.kind != other.kind:
        return [f"the kind of threat ({first.name} and {other.name})"] if one.data == two.data else []
    found = []
    if len(one.threats) == len(two.threats):
        pairs = list(zip(one.threats, two.threats))
        found += [f"the norm ({old.name} and {new.name})" for old, new in pairs if old.name != new.name][:1]
        limits = dict.fromkeys(limit for old, new in pairs if old.kind == new.kind for limit in old.differences(new))
    else:
        limits = {"eps": None}
    # Models may bring the same picture files to different sizes. Only Linf means the same at each.
    in_linf = all(issubclass(threat.space, LinfBall) for threat in one.threats)
    if one.data == two.data and one.shape != two.shape and not in_linf:
        found.append(f"the shape that the models take ({one.shape} and {two.shape}), on which the norm depends")
    for limit in limits:
        if limit == "eps" and one.radii != two.radii:
            found.append(f"eps ({', '.join(one.radii) or 'none'} and {', '.join(two.radii) or 'none'})")
        else:
            found.append(f"the threat's {limit}")
    return found
