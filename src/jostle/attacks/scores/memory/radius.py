"""With no radius given, the ball follows the decision boundary inward."""

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import Cohort
from jostle.attacks.scores.memory.belief import Belief
from jostle.attacks.scores.memory.state import SearchState
from jostle.spaces.l0 import L0Ball

_SHRINK_EVERY, _GROW_EVERY = 4, 16  # steps
_LEAST_CUT = 0.985


def follow_the_boundary(cohort: Cohort, s: SearchState, belief: Belief, gradient: Tensor, step: int) -> Tensor | None:
    """Resize the balls by the secant through the clean input. Returns the inputs whose point must be scored again."""
    if step % _SHRINK_EVERY:
        return None
    region = cohort.region
    factor = (s.gap / (s.gap - s.left).clamp(min=1e-30)).clamp(0.5, 2).flatten()
    nearest = region.length(cohort.best() - region.clean)
    most = torch.where(nearest > 0, _LEAST_CUT * nearest, region.widest)
    may_grow = step and not step % _GROW_EVERY
    factor = torch.minimum(factor if may_grow else factor.clamp(max=1), most)
    resized = cohort.live & ((factor < 1) | (factor > 1.01))
    if not resized.any():
        return None
    factor = torch.where(resized, factor, 1)
    cohort.region = smaller = region.sized(factor)
    if isinstance(region, L0Ball) and isinstance(smaller, L0Ball):  # the pixels that do least are the ones to go
        held = region.in_radii(s.point - region.clean)
        s.point = region.moved(smaller.best_part(held, gradient, torch.ones_like(factor)))
        return resized & (smaller.count != region.count)
    s.point = smaller.pull_in(torch.lerp(region.clean, s.point, spread_over(factor, s.point)))
    belief.rescale(factor[:, None, None])
    return resized
