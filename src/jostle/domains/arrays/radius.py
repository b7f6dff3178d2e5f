"""Refuse a radius that the data cannot realise, since a search that cannot move would call any model robust."""

import math

import torch
from torch import Tensor

from jostle.errors import InputError
from jostle.spaces.grid import GRID_SLACK
from jostle.spaces.linf import LinfBall
from jostle.spaces.rounding import next_after
from jostle.threats.ball import BallThreat
from jostle.threats.count import CountThreat

_MOST_LOST = 0.1  # Rounding the radius down to the grid may lose at most this share of it.
_SAME_NUMBER = 5e-6  # This relative gap is wide enough for float32, and for 8/255 typed as 0.0313725.


def grid_steps(threat: BallThreat) -> Tensor | None:
    """Return how many whole steps of the data's grid each value may move, if there is a grid."""
    if not (threat.density > 0).any() or isinstance(threat, CountThreat):
        return None
    return (threat.eps.minimum(threat.upper - threat.lower) * threat.density + GRID_SLACK).floor()


def require_reach(threat: BallThreat) -> None:
    largest, span = float(threat.eps.max()) if threat.eps.numel() else 0.0, threat.upper - threat.lower
    if 0 < largest < 0.5 and ((span - 255).abs() <= 1).all():
        raise InputError(
            f"eps is {largest:g}, under half a grey level of data that ranges over {span.max():g}. "
            f"It is on the scale of the bounds: did you mean {largest * 255:.3g}?"
        )
    steps = grid_steps(threat)
    if steps is None:
        return
    eps, density, mask, steps, span = torch.broadcast_tensors(threat.eps, threat.density, threat.mask, steps, span)
    kept = steps / (eps.minimum(span) * density)
    short = mask & (eps > 0) & (density > 0) & (kept < 1 - _MOST_LOST if threat.space is LinfBall else steps < 1)
    if short.any():
        asked, per_unit, below = (float(values[short][0]) for values in (eps, density, steps))
        choices = " or ".join(spelt(count / per_unit) for count in (below, below + 1) if count)
        raise InputError(
            f"eps is {asked:g}, which is {asked * per_unit:.3g} steps of the data's grid, so only {below:g} would be "
            f"searched. Pass {choices}."
        )


def require_resolution(threat: BallThreat, x: Tensor, start: int = 0) -> None:
    """Refuse a radius under the gaps between floats. `x` holds the inputs from position `start` on."""
    if not x.is_floating_point() or not x.numel() or isinstance(threat, CountThreat):
        return
    rows = slice(start, start + len(x))
    eps, std, mask = (part if len(part) == 1 else part[rows] for part in (threat.eps, threat.std, threat.mask))
    radius = (eps / std * mask).to(x.device)
    least = radius[radius > 0].min() if (radius > 0).any() else math.inf
    if least >= torch.finfo(x.dtype).eps * float(x.abs().max()):
        return
    gaps = (x.abs() - next_after(x.abs(), torch.zeros_like(x))).double()
    if (stuck := (gaps > radius) & (radius > 0)).any():
        raise InputError(
            f"eps is smaller than the gaps of up to {gaps[stuck].max():.3g} between neighbouring {x.dtype} values in "
            f"x, so {int(stuck.sum())} of them could not move. Pass a larger eps, or x in a wider dtype."
        )


def spelt(eps: float) -> str:
    """Return a radius as people write it: 8/255, 0.15/255 or 0.3."""
    if not math.isfinite(eps) or _is_near(eps, round(eps, 3)) or _is_near(eps, float(f"{eps:.3g}")):
        return f"{eps:.4g}"
    levels = eps * 255
    for rounded in (round(levels), float(f"{levels:.3g}")):
        if _is_near(levels, rounded):
            return f"{rounded:g}/255"
    return f"{eps:.4g}"


def _is_near(value: float, rounded: float) -> bool:
    return math.isclose(value, rounded, rel_tol=_SAME_NUMBER)
