"""The attacks, by name and norm. None sees the model."""

from jostle.attacks import memory, spsa
from jostle.attacks.apgd import apgd
from jostle.attacks.pgd import pgd
from jostle.attacks.protocol import Method
from jostle.attacks.rays import rays
from jostle.attacks.square import square
from jostle.attacks.square_l2 import square_l2
from jostle.attacks.walk import walk


def _any_norm(method: Method) -> dict[str, Method]:
    return {"linf": method, "l2": method}


METHODS: dict[str, dict[str, Method]] = {
    "auto": _any_norm(memory.method(then=Method(walk))),
    "spsa": _any_norm(spsa.method()),
    "square": {"linf": Method(square), "l2": Method(square_l2)},
    "rays": {"linf": Method(rays)},
    "walk": _any_norm(Method(walk)),
    "apgd": _any_norm(Method(apgd)),
    "pgd": _any_norm(Method(pgd)),
}
