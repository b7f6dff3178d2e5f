"""Check on the model how far its linear picture holds, by taking the same random steps at three lengths."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.evaluation.reach import noise
from jostle.evaluation.reach.leads import Leads, Probing, batches
from jostle.streams import Streams

_DIRECTIONS = 16
_LONGEST = 16.0  # The longest step is at most so many radii.
# A step along the gradient moves the model as much as a random one that is longer by the root of the number of values.
_SHARE_OF_ROOT = 0.57
_CLEAR_OF_NOISE = 3.0  # A random model's replies must differ by so many times their noise to show a slope.
_CHANCE_TIES = 2  # So many replies to short steps may be the same without the scores being rounded.
QUERIES = 3 * _DIRECTIONS


@dataclass(frozen=True)
class Linearity:
    """Each tensor has one entry for each input."""

    step: Tensor  # This is the shortest length, in radii, at which the scores show a slope, or NaN if there is none.
    is_rounded: Tensor  # If true, only the nearest rival was read: a small probability jumps as it is rounded.
    steepening: Tensor  # Longer steps are so many times as steep, and it is at least 1.
    near_agreement: Tensor  # This is the correlation between the changes along short steps and along middling ones.
    far_agreement: Tensor  # This is the same for the longest steps.


def check_linearity(leads: Leads, random: Streams) -> Probing[Linearity]:
    cohort, region = leads.cohort, leads.cohort.region
    longest = min(_LONGEST, max(2.0, _SHARE_OF_ROOT * math.sqrt(region.clean[0].numel())))
    lengths = 1.0, math.sqrt(longest), longest
    sizes = noise.step_sizes(region, 1)[:, None]
    parts: list[list[Tensor]] = [[] for _ in lengths]
    for numbers in batches(cohort, _DIRECTIONS):
        steps = random.signs(len(numbers), *cohort.shape) * sizes
        for part, length in zip(parts, lengths):
            _, change = yield from leads.changes(leads.point[:, None] + length * steps)
            part.append(change)
    changes = torch.stack(
        [torch.cat(part, 1) for part in parts], 1
    )  # Its axes are inputs, lengths, directions and rivals.

    is_rounded = (_distinct(changes[:, 0].transpose(1, 2)) < _DIRECTIONS - _CHANCE_TIES).any(1)
    changes[is_rounded, :, :, 1:] = 0

    radii = changes.new_tensor(lengths)
    shows_slope = _shows_slope(changes[..., 0], leads.noise[:, :1])
    shortest = shows_slope.int().argmax(1)
    centred = (changes - changes.mean(2, keepdim=True)).flatten(2)
    slopes = torch.where(shows_slope, centred.norm(dim=2) / radii, 0)
    agreement = torch.cosine_similarity(centred[:, :1], centred[:, 1:], dim=2, eps=1e-30).clamp(min=0)
    return Linearity(
        step=torch.where(shows_slope.any(1), radii[shortest], torch.nan),
        is_rounded=is_rounded,
        steepening=slopes.amax(1) / slopes.gather(1, shortest[:, None])[:, 0],
        near_agreement=agreement[:, 0],
        far_agreement=agreement[:, 1],
    )


def _shows_slope(changes: Tensor, reply_noise: Tensor) -> Tensor:
    """Rounded scores give the same few replies again and again, and a random model's drown a small change."""
    return (_distinct(changes) >= _DIRECTIONS // 2) & (changes.std(2) > _CLEAR_OF_NOISE * reply_noise)


def _distinct(values: Tensor) -> Tensor:
    """Count the different values along the last axis."""
    return (values.sort(-1).values.diff(dim=-1) > 0).sum(-1) + 1
