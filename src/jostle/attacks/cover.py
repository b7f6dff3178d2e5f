"""Search a box of a few parameters for the worst case.

The margin has many local maxima over such a box, so climbing from one start would miss most of them. The search first
covers the box evenly. After that, each query goes where the margin could be highest, given how fast it has been seen to
change. That is near the best points while they are promising, and in the widest gaps otherwise.
"""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Method, Search, State

_COVERING_SHARE = 0.2  # This share of the budget covers the box evenly.
_MOST_COVERING, _MOST_REMEMBERED = 256, 2048
_NEAR, _ANYWHERE = 16, 16  # Each step chooses among so many places near the best points, and so many others.
_PARENTS = 8  # The places near the best points are drawn around so many of those.
_OVERSHOOT = 1.3  # Places are drawn in a box so many times as wide, and then cut, since extremes do most harm.
_WIDEST_STEP, _NARROWEST_STEP = 0.3, 0.01  # These are shares of a side.
_STEEPNESS = (0.5, 2.0, 1.0, 0.25)  # By turns, the margin is taken to change by these multiples of its usual slope.
_HOPELESS = 3.0  # An input stops if its best margin is this many standard deviations of its margins short of a success.


@dataclass
class _Tried(State):
    places: Tensor  # They lie in the unit cube, and are shaped (inputs, remembered, parameters).
    margins: Tensor


def cover(cohort: Cohort) -> Search:
    (parameters,) = cohort.shape
    even = evenly_spread(covering_points(cohort.budget), parameters).to(cohort.region.clean)
    remembered = min(cohort.budget + 1, _MOST_REMEMBERED)
    state = cohort.track(
        _Tried(even.new_zeros(len(cohort), remembered, parameters), even.new_zeros(len(cohort), remembered))
    )
    for step in cohort.steps():
        known = min(step, remembered)
        if step < len(even):
            place = even[step].expand(len(cohort), -1)
        elif parameters > 1 and step < len(even) + 2 * parameters:
            place = _one_alone(cohort, *divmod(step - len(even), 2))
        else:
            place = _most_promising(cohort, state, known, step)
        reply = yield Candidate(torch.lerp(cohort.region.low, cohort.region.high, place))
        state.places[:, step % remembered] = place
        state.margins[:, step % remembered] = torch.where(reply.valid, reply.margin, state.margins.amin(1)).to(place)
        if step >= len(even) and step % 8 == 0 and not cohort.noisy:
            spread, best = state.margins[:, :known].std(1), state.margins[:, :known].amax(1)
            cohort.give_up((spread > 0) & (best + _HOPELESS * (1 - step / cohort.budget) * spread < 0))


def covering_points(budget: int) -> int:
    """Return how many evenly spread points every input is tried at, unless it breaks before."""
    return max(2, min(int(_COVERING_SHARE * budget), _MOST_COVERING))


def evenly_spread(count: int, parameters: int) -> Tensor:
    """Return places in the unit cube.

    Some corners come first, and any first part of the rest is itself spread evenly.
    """
    sequence = torch.quasirandom.SobolEngine(parameters).draw(count + 2)[2:]  # It opens with a corner and the centre.
    if 2**parameters <= count // 4 + 2:
        corners = torch.tensor(list(itertools.product((0.0, 1.0), repeat=parameters)))
    else:
        corners = sequence[: count // 2].round().unique(dim=0)
    return torch.cat([corners, sequence if parameters == 1 else _toward_the_sides(sequence)])[:count]


def _toward_the_sides(places: Tensor) -> Tensor:
    return ((places - 0.5) * _OVERSHOOT + 0.5).clamp(0, 1)


def _one_alone(cohort: Cohort, parameter: int, end: int) -> Tensor:
    """Put one parameter at an end of its range, and leave the others at rest. Together, changes may cancel."""
    region = cohort.region
    place = ((region.clean - region.low) / (region.high - region.low)).nan_to_num().clamp(0, 1)
    place[:, parameter] = end
    return place


def _most_promising(cohort: Cohort, state: _Tried, known: int, step: int) -> Tensor:
    places, margins = state.places[:, :known], state.margins[:, :known]
    random, parameters = cohort.random, places.shape[2]
    ranked = margins.topk(min(_PARENTS, known), 1).indices
    parents = ranked.gather(1, (random.uniform(_NEAR) ** 2 * ranked.shape[1]).long())
    sizes = _WIDEST_STEP * (_NARROWEST_STEP / _WIDEST_STEP) ** random.uniform(_NEAR, 1) ** 2
    near = places.gather(1, parents[..., None].expand(-1, -1, parameters)) + sizes * random.normal(_NEAR, parameters)
    offered = torch.cat([near.clamp(0, 1), _toward_the_sides(random.uniform(_ANYWHERE, parameters))], 1)
    # Labels give the same margin everywhere. Any slope then leads to the widest gap.
    slope = _STEEPNESS[step % len(_STEEPNESS)] * 4 * margins.std(1) / math.sqrt(parameters) + 1e-3
    distances = torch.cdist(offered, places, compute_mode="donot_use_mm_for_euclid_dist")
    highest_possible = (margins[:, None] + slope[:, None, None] * distances).amin(2)
    return offered[torch.arange(len(offered), device=offered.device), highest_possible.argmax(1)]


COVER = Method(cover, name="cover", footprint=lambda values: 256)
