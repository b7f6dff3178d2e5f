"""This package holds the attacks, and lists them by name. None of them sees the model."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from jostle.attacks.gradient import descent
from jostle.attacks.gradient.apgd import apgd
from jostle.attacks.gradient.pgd import pgd
from jostle.attacks.labels.sparse_walk import sparse_walk
from jostle.attacks.labels.walk import walk
from jostle.attacks.protocol import Cohort, Method, Search
from jostle.attacks.scores import memory, spsa
from jostle.attacks.scores.square import square
from jostle.errors import InputError, one_of
from jostle.spaces.box import SparseBox
from jostle.spaces.l2 import L2Ball
from jostle.spaces.linf import LinfBall


def _by_labels(cohort: Cohort) -> Search:
    if isinstance(cohort.region, SparseBox):  # A walk would have to start outside it, so it has one search for both.
        return METHODS["auto"].search(cohort)
    return sparse_walk(cohort) if cohort.region.sparse else walk(cohort)


BY_LABELS = Method(_by_labels, name="labels", finds_nearest=True)

METHODS: dict[str, Method] = {
    "auto": memory.method(then=BY_LABELS),
    "spsa": spsa.method(),
    "square": Method(square, name="square", balls=(LinfBall, L2Ball)),
    "labels": BY_LABELS,
    "apgd": Method(apgd, name="apgd"),
    "pgd": Method(pgd, name="pgd"),
    "descent": descent.method(),
}


def method(attack: str | Method | Callable[..., Search], /, *, name: str | None = None, **settings: Any) -> Method:
    """Join an attack and its settings, for `attack(method=...)` and `evaluate(attacks=[...])`.

    Args:
        attack: The name of one of jostle's attacks, or a generator function of a `Cohort`.
        name: The name that reports give it.
        settings: The attack's keyword arguments.
    """
    if isinstance(attack, str):
        attack = METHODS[one_of("method", attack, METHODS)]
    elif not isinstance(attack, Method):
        attack = _from_function(attack)
    offered = _settings_of(attack.search)
    if unknown := [key for key in settings if key not in offered]:
        raise InputError(f"The attack {attack.name!r} has no setting {unknown[0]!r}. It has: {offered or 'none'}.")
    for key, value in settings.items():
        if is_built_in(attack) and not (isinstance(value, int | float) and value > 0):
            raise InputError(f"{key} is {value!r}. Pass a number above 0.")
    search = partial(attack.search, **settings) if settings else attack.search
    return replace(attack, search=search, name=name or attack.name, settings={**attack.settings, **settings})


def is_built_in(attack: Method) -> bool:
    return any(attack.function is own.function for own in METHODS.values())


def _from_function(function: Any) -> Method:
    inner = function.func if isinstance(function, partial) else function
    if not inspect.isgeneratorfunction(inner):
        raise InputError(
            f"{function!r:.80} is not an attack that jostle can run. Give the name of one of {list(METHODS)}, or a "
            "generator function of a jostle.Cohort. For another library's attack, run it, and pass its points as "
            "candidates=."
        )
    return Method(function, name=inner.__name__, settings=getattr(function, "keywords", {}))


def _settings_of(search: Callable[..., Search]) -> list[str]:
    """Parameters that begin with an underscore are for jostle's own use."""
    return [name for name in list(inspect.signature(search).parameters)[1:] if not name.startswith("_")]
