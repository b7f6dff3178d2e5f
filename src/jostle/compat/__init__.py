"""torchattacks' interface, as a thin layer over the engine."""

from jostle.compat.attack import Attack
from jostle.compat.multi import MultiAttack
from jostle.compat.spsa import SPSA, MarginalLoss

__all__ = ["SPSA", "Attack", "MarginalLoss", "MultiAttack"]
