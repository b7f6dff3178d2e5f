"""These classes offer torchattacks' interface, as a thin layer over the engine."""

from jostle.compat.attack import Attack
from jostle.compat.fixed_steps import BIM, FGSM, PGD, PGDL2
from jostle.compat.multi import MultiAttack
from jostle.compat.searches import APGD, APGDT, Square
from jostle.compat.spsa import SPSA, MarginalLoss

__all__ = ["APGD", "APGDT", "BIM", "FGSM", "PGD", "PGDL2", "SPSA", "Attack", "MarginalLoss", "MultiAttack", "Square"]
