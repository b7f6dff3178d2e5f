"""Estimate from labels how far the decision boundary is, by how it tilts at the nearest example, in Linf or L2.

The ray from the input to that example is shifted sideways at random. The place where it crosses the boundary then moves
by the slope along the shift, over the slope along the ray. Its spread gives the gradient's length, and so the distance.
"""

import math

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import Cohort, Probe
from jostle.evaluation.reach import noise
from jostle.evaluation.reach.leads import Estimate, Probing, batches
from jostle.spaces.linf import LinfBall

_NEAREST, _FARTHEST = 0.25, 2.0  # The boundary is sought between these multiples of the ray.
_FOR_OTHER_RIVALS = 1.3  # Distances are divided by this, as labels show the boundary of one rival only.
_PROBES_FOR_A_SHIFT = 4  # There is one shift for so many of the probes that scores would get.
_L1_OVER_L2 = math.sqrt(2 / math.pi)  # This is for each root of a value, in a gradient as even as Gaussian noise.


def most_queries(values: int, probes: int) -> int:
    return probes // _PROBES_FOR_A_SHIFT * _halvings(values)


def _halvings(values: int) -> int:
    """The crossing moves by about one part in the root of the number of values, which the bisection must resolve."""
    return math.ceil(math.log2(values) / 2) + 4


def measure(cohort: Cohort, example: Tensor, probes: int) -> Probing[Estimate]:
    """`example` fools the model, and may lie outside the ball. It is the clean input where none is known."""
    region, random = cohort.region, cohort.random.for_rows(slice(None), purpose=1)
    ray = example - region.clean
    ray_length = region.length(ray)
    sizes = noise.step_sizes(region, ray_length.clamp(min=1))[:, None]
    crossings, squares = [], []
    for numbers in batches(cohort, probes // _PROBES_FOR_A_SHIFT):
        shifts = random.signs(len(numbers), *cohort.shape) * sizes
        squares.append(noise.mean_square(region, region.limit_probes_(example[:, None] + shifts) - example[:, None]))
        if region.grid:  # Without this, all values would cross from one level to the next at the same place.
            shifts += (random.uniform(len(numbers), *cohort.shape) - 0.5) * region.grid.step[:, None] * (sizes > 0)
        crossings.append((yield from _crossings(cohort, ray, shifts, ray_length > 0)))

    spread, mean = torch.std_mean(torch.cat(crossings, 1), 1)
    distance = mean.clamp(max=1) * torch.cat(squares, 1).mean(1).sqrt() / spread
    if isinstance(region, LinfBall):
        distance /= _L1_OVER_L2 * noise.movable(region).sum(1).sqrt()
    distance = torch.minimum(distance, ray_length) / _FOR_OTHER_RIVALS
    has_moved = spread > 0
    return Estimate(torch.where(has_moved, distance, torch.nan), is_linear=torch.zeros_like(has_moved))


def _crossings(cohort: Cohort, ray: Tensor, shifts: Tensor, asked: Tensor) -> Probing[Tensor]:
    """Return the multiple of the ray, for each input and shift, at which the model's answer changes."""
    starts = cohort.region.clean[:, None] + shifts
    near, far = (ray.new_full(shifts.shape[:2], end) for end in (_NEAREST, _FARTHEST))
    valid = torch.ones_like(near, dtype=torch.bool)
    for _ in range(_halvings(ray[0].numel())):
        middle = (near * far).sqrt()
        reply = yield Probe(starts + spread_over(middle, starts) * ray[:, None], asked)
        fooled = reply.margin > 0
        near, far = torch.where(fooled, near, middle), torch.where(fooled, middle, far)
        valid &= reply.valid
    return torch.where(valid, (near * far).sqrt(), torch.nan)
