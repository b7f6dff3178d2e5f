"""Refuse runs that did not ask the same question."""

import math

from jostle.comparison.run import Question, Run
from jostle.errors import InputError


def require_comparable(first: Run, other: Run) -> None:
    if found := _of_the_data(first, other) + _of_the_threat(first.question, other.question):
        raise InputError(
            f"{first.name} and {other.name} cannot be compared. They differ in {'; '.join(found)}. Evaluate both "
            "models on the same inputs, with the same threat and goal."
        )


def _of_the_data(first: Run, other: Run) -> list[str]:
    one, two = first.question, other.question
    found = []
    if len(first.clean) != len(other.clean):
        found.append(f"the data ({len(first.clean):,} inputs and {len(other.clean):,})")
    elif one.data != two.data:
        as_read = ", or the columns, types and categories that the models take" * bool(one.columns)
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


def _of_the_threat(one: Question, two: Question) -> list[str]:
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
    if (
        one.data == two.data
        and one.shape != two.shape
        and any(threat.space.order != math.inf for threat in one.threats)
    ):
        found.append(f"the shape that the models take ({one.shape} and {two.shape}), on which the norm depends")
    for limit in limits:
        if limit == "eps" and one.radii != two.radii:
            found.append(f"eps ({', '.join(one.radii) or 'none'} and {', '.join(two.radii) or 'none'})")
        else:
            found.append(f"the threat's {limit}")
    return found
