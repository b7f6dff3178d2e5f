"""The attacks, by name and norm. Each is one file; none sees the model."""

from jostle.attacks import spsa
from jostle.attacks.apgd import apgd
from jostle.attacks.pgd import pgd
from jostle.attacks.protocol import Method
from jostle.attacks.square import square

METHODS: dict[str, dict[str, Method]] = {
    "auto": {"linf": Method(square)},
    "spsa": {"linf": spsa.method()},
    "square": {"linf": Method(square)},
    "apgd": {"linf": Method(apgd)},
    "pgd": {"linf": Method(pgd)},
}
