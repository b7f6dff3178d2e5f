"""Search a box of a few parameters: cover it evenly, and then look closer around the best point.

The margin has many local maxima over such a box, so climbing from one start would miss most of them.
"""

import itertools

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Method, Search

COVERING_SHARE = 0.8  # This share of the budget covers the box, and the rest looks closer.
_MOST_POINTS = 2**16


def cover(cohort: Cohort) -> Search:
    (parameters,) = cohort.shape
    count = max(1, min(int(COVERING_SHARE * cohort.budget), _MOST_POINTS))
    places = _spread_evenly(count, parameters).to(cohort.region.clean)
    for step in cohort.steps(count):
        yield Candidate(torch.lerp(cohort.region.low, cohort.region.high, places[step]))
    gap = count ** (-1 / parameters)  # Neighbouring points lie about this share of a side apart.
    for _ in cohort.steps():
        sides = cohort.region.high - cohort.region.low
        yield Candidate(cohort.best() + (2 * cohort.random.uniform(parameters) - 1) * gap * sides)


def _spread_evenly(count: int, parameters: int) -> Tensor:
    """Return points in the unit cube. Corners come first, and any first part of the rest is itself spread evenly."""
    corners = torch.tensor(list(itertools.islice(itertools.product((0.0, 1.0), repeat=parameters), count // 4 + 2)))
    # The sequence opens with a corner and with the centre, which is the clean input.
    inside = torch.quasirandom.SobolEngine(parameters).draw(count + 2)[2:]
    return torch.cat([corners, inside])[:count]


COVER = Method(cover, name="cover")
