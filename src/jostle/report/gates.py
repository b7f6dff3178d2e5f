"""The least accuracies that the user asks of a model, and whether it has them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from jostle.errors import InputError
from jostle.evaluation.figures import ClassFigures
from jostle.report import text
from jostle.report.results import Results, checked_share

EVERY_CLASS = "*"
_ROUNDING = 1e-12
_MOST_CLASSES = 5  # A summary names at most so many.
_NOT_IN_THE_SAMPLE = "The data has this class, but the sample has no input of it. Raise --limit, or leave it out."


@dataclass(frozen=True)
class Gate:
    name: str  # This is the same from run to run, so that a CI server can follow it.
    outcome: str  # It is "passed", "failed" or "inconclusive".
    message: str
    on_a_class: bool = False


def check(
    report: Results,
    *,
    min_robust_accuracy: float | None = None,
    min_proved_accuracy: float | None = None,
    min_class_accuracy: float | Mapping[str | int, float] | None = None,
) -> list[Gate]:
    gates = []
    if min_robust_accuracy is not None:
        least = checked_share("min_robust_accuracy", min_robust_accuracy)
        gates.append(Gate("robust accuracy", report.gate(least), text.gate(report, least)))
    if min_proved_accuracy is not None:
        least = checked_share("min_proved_accuracy", min_proved_accuracy)
        gates.append(Gate("proved accuracy", report.proof_gate(least), text.proof_gate(report, least)))
    if isinstance(min_class_accuracy, Mapping):
        gates += _class_gates(report, min_class_accuracy)
    elif min_class_accuracy is not None:
        gates += _class_gates(report, {EVERY_CLASS: min_class_accuracy})
    return gates


def overall(gates: Iterable[Gate]) -> str:
    outcomes = {gate.outcome for gate in gates}
    return next((outcome for outcome in ("failed", "inconclusive") if outcome in outcomes), "passed")


def lines(gates: list[Gate]) -> list[str]:
    """Return a few lines, however many classes there are."""
    shown = [gate.message for gate in gates if not gate.on_a_class]
    if len(gates) > 1:  # A bare "Gate: passed" would seem to speak for them all.
        shown = [re.sub("^Gate:", "Gate on robust accuracy:", message) for message in shown]
    classes = [gate for gate in gates if gate.on_a_class]
    short = sorted((gate for gate in classes if gate.outcome != "passed"), key=lambda gate: gate.outcome != "failed")
    if len(classes) == 1:
        return [*shown, classes[0].message]
    if classes:
        shown.append(f"Gates on classes: {len(classes) - len(short):,} of {len(classes):,} passed.")
    shown += [gate.message for gate in short[:_MOST_CLASSES]]
    if len(short) > _MOST_CLASSES:
        shown.append(f"...and {len(short) - _MOST_CLASSES:,} more.")
    return shown


def _class_gates(report: Results, asked: Mapping[str | int, float]) -> list[Gate]:
    if not asked:
        raise InputError('min_class_accuracy names no class. Pass a share, or a dict such as {"*": 0.3, "cat": 0.5}.')
    limits = {key: checked_share("min_class_accuracy", least) for key, least in asked.items()}
    for_the_rest = limits.pop(EVERY_CLASS, None)
    own: dict[int, float] = {}
    absent = []
    for key, least in limits.items():
        indices = _indices_of(key, report.by_class)
        own |= {index: max(least, own.get(index, 0)) for index in indices}
        if not indices:
            absent.append(_absent_class(report, key))
    if for_the_rest is not None:
        named = {gate.name for gate in absent}
        absent += [gate for gate in _unmeasured_classes(report) if gate.name not in named]
    pairs = [(entry, own.get(entry["index"], for_the_rest)) for entry in report.by_class]
    return absent + [_class_gate(report, entry, least) for entry, least in pairs if least is not None]


def _indices_of(key: str | int, classes: list[ClassFigures]) -> list[int]:
    """A name comes first: where labels are 1 to 5, class 1 is the one at index 0."""
    named = [entry["index"] for entry in classes if entry["name"].casefold() == str(key).casefold()]
    exact = [entry["index"] for entry in classes if entry["name"] == str(key)]
    if named or all(entry["name"].lstrip("-").isdecimal() for entry in classes):
        return exact or named
    return [entry["index"] for entry in classes if str(entry["index"]) == str(key)]


def _absent_class(report: Results, key: str | int) -> Gate:
    names = [entry["name"] for entry in report.by_class]
    known = ", ".join(names[:20]) + ("..." if len(names) > 20 else "")
    reason = f"No input that counts is of this class. The classes are: {known}."
    return _undecided(
        f"class {key}", _NOT_IN_THE_SAMPLE if str(key) in report.settings.get("unsampled_classes", ()) else reason
    )


def _unmeasured_classes(report: Results) -> list[Gate]:
    """Return an inconclusive gate for each class that a gate on every class covers, and that has no figure."""
    settings = report.settings
    if settings.get("unsampled_classes"):
        return [_undecided(f"class {name}", _NOT_IN_THE_SAMPLE) for name in settings["unsampled_classes"]]
    if not report.by_class:
        return [_undecided("every class", "No input that counts has a class or a tag.")]
    has_every_class = report._model_classes is not None and len(report.by_class) >= report._model_classes
    if "sample" in settings and "unsampled_classes" not in settings and not has_every_class:
        reason = "The sample may lack a class that the data has. Give labels, or evaluate without --limit."
        return [_undecided("every class", reason)]
    return []


def _undecided(subject: str, reason: str) -> Gate:
    message = f"Gate on {subject}: inconclusive. {reason}"
    return Gate(f"robust accuracy of {subject}", "inconclusive", message, on_a_class=True)


def _class_gate(report: Results, entry: ClassFigures, least: float) -> Gate:
    figure, inputs = entry["robust_accuracy"], entry["inputs"]
    reason = ""
    if report.verdict == "inconclusive":
        outcome = "inconclusive"
    elif figure < least - _ROUNDING:
        outcome = "failed"
    elif max(0.0, figure - inputs_in_doubt(report) / inputs) < least - _ROUNDING:  # They may all be of this class.
        outcome, reason = "inconclusive", f" The estimated range may reach below that. {report._wording.to_settle}"
    else:
        outcome = "passed"
    seen = f"{figure:.1%} of {inputs:,} inputs are robust, and at least {least:.1%} was asked for."
    message = f"Gate on class {entry['name']}: {outcome}. {seen}{reason}"
    return Gate(f"robust accuracy of class {entry['name']}", outcome, message, on_a_class=True)


def inputs_in_doubt(report: Results, radius: Mapping[str, Any] | None = None) -> int:
    """Return how many more inputs gradients might have broken, at the largest radius or at an entry of `by_radius`."""
    figures = vars(report) if radius is None else radius
    if figures.get("estimated_floor") is None:
        return 0
    width: float = figures["robust_accuracy"] - figures["estimated_floor"]
    return round(width * (report.counted_inputs))
