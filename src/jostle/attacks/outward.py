"""Find the smallest change in a box of a few parameters, by working outward from the clean input.

A size is a share of the way from the clean point to the side of the box. A model may fail at some size and be right
again at a larger one, so the search climbs a ladder of sizes in every direction. It bisects each success, and then
looks for a smaller one between the rungs.
"""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.attacks.cover import evenly_spread
from jostle.attacks.protocol import Candidate, Cohort, Search, State

_LEAST_RUNGS = 8
_QUERIES_FOR_A_RUNG, _QUERIES_FOR_A_LOOK = 10, 5  # There is one rung, and one look between them, for so many queries.
_COARSEST = 0.08  # A bisection goes on until its ends lie within at most this share of each other.


@dataclass
class _Progress(State):
    example: Tensor  # This is the smallest success so far, and `size` is its size, or infinite if there is none.
    size: Tensor
    safe_size: Tensor  # In the example's direction, the model is taken to be right at this size.
    climbed: Tensor  # These count the points of the ladder, and the looks between its rungs, that were tried.
    looked: Tensor


def outward(cohort: Cohort, queries: int) -> Search:
    """`queries` says how finely to search. Most inputs take fewer, and some take up to three times as many."""
    clean = cohort.region.clean
    low, high = cohort.region.low[0], cohort.region.high[0]
    ways = itertools.product(*({float(end) for end in ends} | {0.0} for ends in zip(low, high)))
    directions = clean.new_tensor(sorted((way for way in ways if any(way)), key=lambda way: (way.count(0), way)))
    rungs = (torch.arange(1, rung_count(queries) + 1).to(clean) / rung_count(queries)) ** 2
    ladder = (rungs[:, None, None] * directions).flatten(0, 1)
    inside = evenly_spread(max(1, queries // _QUERIES_FOR_A_LOOK) + 2, len(low))[2:].to(clean)
    looks = torch.cat([directions, torch.lerp(low, high, inside)])
    precision = min(_COARSEST, 2 / queries)

    no_size, none_tried = torch.zeros_like(clean[:, 0]), torch.zeros_like(cohort.rows)
    state = cohort.track(_Progress(clean, no_size + math.inf, no_size, none_tried, none_tried))
    for _ in cohort.steps():
        is_found = state.size.isfinite()
        bisects = is_found & (state.safe_size < (1 - precision) * state.size) & (state.size > precision * rungs[0])
        climbs = ~is_found & (state.climbed < len(ladder))
        cohort.give_up(~bisects & ~climbs & (state.looked >= len(looks)))
        middle = (state.size + state.safe_size) / 2
        smaller = torch.where(is_found, (1 - precision) * state.size, 1)[:, None]
        points = smaller * looks[state.looked.clamp(max=len(looks) - 1)]
        points = torch.where(climbs[:, None], ladder[state.climbed.clamp(max=len(ladder) - 1)], points)
        points = torch.where(bisects[:, None], state.example * (middle / state.size).nan_to_num()[:, None], points)
        fooled = (yield Candidate(points)).margin > 0

        size = cohort.region.length(points)
        rung_below = torch.cat([rungs.new_zeros(1), rungs])[torch.searchsorted(rungs, size * (1 - 1e-4))]
        state.safe_size = torch.where(bisects, torch.where(fooled, state.safe_size, middle), state.safe_size)
        state.safe_size = torch.where(fooled & ~bisects, rung_below, state.safe_size)
        state.size = torch.where(fooled, size, state.size)
        state.example = torch.where(fooled[:, None], points, state.example)
        state.climbed = state.climbed + climbs
        state.looked = state.looked + (~climbs & ~bisects)


def rung_count(queries: int) -> int:
    return max(_LEAST_RUNGS, queries // _QUERIES_FOR_A_RUNG)
