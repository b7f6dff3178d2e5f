"""The attacks, by name and norm. None sees the model."""

from jostle.attacks import memory, spsa
from jostle.attacks.apgd import apgd
from jostle.attacks.pgd import pgd
from jostle.attacks.protocol import Method
from jostle.attacks.rays import rays
from jostle.attacks.square import square
from jostle.attacks.square_l2 import square_l2
from jostle.attacks.walk import walk


def any_norm(method: Method) -> dict[str, Method]:
    return {"linf": method, "l2": method}


# A ray cannot be aimed at a class; the walk can start from one.
_BY_LABELS = {"linf": Method(lambda cohort: walk(cohort) if cohort.targeted else rays(cohort)), "l2": Method(walk)}

METHODS: dict[str, dict[str, Method]] = {
    "auto": {norm: memory.method(then=by_labels) for norm, by_labels in _BY_LABELS.items()},
    "spsa": any_norm(spsa.method()),
    "square": {"linf": Method(square), "l2": Method(square_l2)},
    "labels": _BY_LABELS,
    "apgd": any_norm(Method(apgd)),
    "pgd": any_norm(Method(pgd)),
}
