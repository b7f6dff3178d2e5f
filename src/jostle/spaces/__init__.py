"""The sets of points that attacks search."""

from jostle.spaces.ball import Ball
from jostle.spaces.box import Box
from jostle.spaces.l0 import L0Ball
from jostle.spaces.l1 import L1Ball
from jostle.spaces.l2 import L2Ball
from jostle.spaces.linf import LinfBall
from jostle.spaces.space import Space

NORMS: dict[str, type[Ball]] = {ball.name: ball for ball in (LinfBall, L2Ball, L1Ball, L0Ball)}

__all__ = ["NORMS", "Ball", "Box", "Space"]
