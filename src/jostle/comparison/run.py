"""What a comparison needs to know of one run, as plain values."""

from dataclasses import dataclass, field, replace

from jostle.errors import InputError
from jostle.threats import Threat


@dataclass(frozen=True, kw_only=True)
class Question:
    """What the model was asked. Runs compare only if they share it."""

    data: str  # these four are fingerprints
    extra_inputs: str | None
    labels: str
    targets: str
    goal: str
    shape: list[int]
    columns: list[str]  # of a table
    radii: list[str]
    threats: list[Threat]
    predictions: list[object] | None  # where they stand in for labels; None for an input with no reply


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
    clean: list[float]  # the chance of a right answer
    robust: dict[str, list[float]]  # the same under attack, by the name of the radius. The last is the main figure
    eps: list[float]  # for each of those, if they lie along one axis
    distances: list[float] | None = None  # in a run with no radius: 0 if wrong from the start, infinite if unbroken
    grid_step: float = 0.0  # Nothing nearer than this was searched.
    against_queries: list[tuple[int, float]]
    effort: str
    budget: int
    by_calls: bool  # no gradient could be relied on
    in_doubt: int | None  # the width of the estimated range, in inputs. Format 1 does not record it
    in_doubt_elsewhere: list[int] = field(default_factory=list)  # the same for each entry of `robust` but the last


def worst_case(whole: Run, by_norm: dict[str, Run]) -> Run:
    """For a run with several norms: each norm's figures, and then the worst case, which is the main one."""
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
