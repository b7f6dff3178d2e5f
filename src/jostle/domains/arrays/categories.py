"""An array's threat is a ball, which cannot say that a category may become any other."""

from dataclasses import replace

import torch

from jostle.errors import InputError
from jostle.models.card import card_of
from jostle.problem.problem import Problem
from jostle.threats import BallThreat

_FIX = "Pass a DataFrame, in which a category may become any other, or keep those columns fixed with mask=."


def with_categories_checked(problem: Problem, threat: BallThreat) -> Problem:
    """Refuse to move a category by small steps, and prove nothing where a column that moves may be one."""
    card = card_of(problem.model)
    if not any(known.holds == "categories" or known.codes or known.hidden for known in card.known):
        return problem
    columns = zip(card.columns or range(len(card.known)), card.known, _movable(problem, threat))
    moved = {name: known for name, known, is_movable in columns if is_movable}
    if names := [name for name, known in moved.items() if known.holds == "categories" or known.codes]:
        raise InputError(
            f"The model takes the columns {names[:10]} as categories, which have no distance, and in an array they "
            f"would be moved as numbers. {_FIX}"
        )
    if names := [name for name, known in moved.items() if known.hidden]:
        doubt = f"the columns {names[:10]} were moved as numbers, and a later step may take them as categories"
        problem.model.card = replace(card, doubt=doubt)
        return replace(problem, notes=[*problem.notes, f"The figure may be too high: {doubt}. {_FIX}"])
    return problem


def _movable(problem: Problem, threat: BallThreat) -> list[bool]:
    free = threat.movable
    shape = (len(free), *problem.source.read(0, 1).shape[1:])
    return torch.broadcast_to(free, shape).flatten(1).any(0).tolist()
