"""Square Attack for L2 (Andriushchenko et al. 2020): move energy from one window into a bump in another."""

import math

import torch
from torch import Tensor

from jostle.attacks.layout import Layout
from jostle.attacks.protocol import Candidate, Cohort, Search, where
from jostle.attacks.scores.square import RESCORE_EVERY, ScoreLoss, progress, window_share
from jostle.spaces.l2 import unit

_TILES = 5  # along each axis, at the start


def _tile(offsets: list[Tensor], sides: list[int], split: Tensor) -> Tensor:
    """Two bumps of opposite sign, side by side along the axis `split`. A bump falls off in nested rectangles."""
    ring, sign = torch.zeros((), device=split.device), torch.ones((), device=split.device)
    for axis, (offset, side) in enumerate(zip(offsets, sides)):
        halved, second = split == axis, offset >= side // 2
        centre = torch.where(halved, side // 4 + second * (side // 2), side // 2)
        ring, sign = torch.maximum(ring, (offset - centre).abs()), sign * (1 - 2.0 * (halved & second))
    return sign * (1 / (ring + 0.5) - 1 / (max(sides) // 2 + 1.5)).clamp(min=0)


def square_l2(
    cohort: Cohort,
    *,
    p_init: float = 0.1,
    steps: int | None = None,
    horizon: int | None = None,
    objective: ScoreLoss = progress,
) -> Search:
    """The settings are as for `square`."""
    s, layout = cohort.state, Layout(cohort.shape, cohort.rows.device)
    colours, axes, space = layout.along(layout.channel), len(layout.spatial), [axis + 1 for axis in layout.spatial]

    def energy(values: Tensor) -> Tensor:
        return values.square().sum(space, keepdim=True)

    sides = layout.sides(_TILES**-axes)
    signs = cohort.random.signs(1, *cohort.shape)[:, 0]
    for axis, position, side in zip(space, layout.positions, sides):
        signs = signs.index_select(axis, position.flatten() // side)
    tiles = _tile([position % side for position, side in zip(layout.positions, sides)], sides, signs.new_zeros(()))
    reply = yield Candidate(cohort.region.clean + cohort.region.steepest(signs * tiles))
    s.point, s.value = reply.points, objective(reply, cohort)

    for step in cohort.steps(steps):
        region, draws = cohort.region, cohort.random.uniform(2 * axes + 1 + math.prod(colours))
        sides = layout.sides(window_share(p_init, step, horizon or cohort.budget), least=3)
        filled, emptied = layout.window(draws[:, :axes], sides), layout.window(draws[:, axes : 2 * axes], sides)
        split = (draws[:, 2 * axes] * axes).long().view(-1, *layout.along())
        tile = _tile(layout.offsets(draws[:, :axes], sides), sides, split) * filled
        sign = (draws[:, 2 * axes + 1 :].view(-1, *colours) < 0.5) * 2.0 - 1

        offset = region.in_radii(s.point - region.clean)
        shape = sum(part / (energy(part).sqrt() + 1e-12) for part in (sign * tile, offset * filled))
        unused = (1 - region.norm(offset).square()).clamp(min=0).view_as(split) / math.prod(colours)
        size = ((energy(offset * (filled | emptied)) + unused) / (energy(torch.as_tensor(shape)) + 1e-12)).sqrt()
        reply = yield Candidate(region.clean + unit(offset * ~(filled | emptied) + shape * size) * region.radius)

        value = objective(reply, cohort)
        s.point, s.value = where(value >= s.value, reply.points, s.point), torch.maximum(value, s.value)
        if cohort.noisy and step % RESCORE_EVERY == 0:
            s.value = objective((yield Candidate(s.point)), cohort)
