"""tuning"""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Search, State
from jostle.domains.pictures.patches.patch import Patch, Sides, Winners, box_of, nearest_place
from jostle.domains.pictures.patches.squares import as_planes, rectangles, square_sums
from jostle.goals.aim import nearest_rivals

P = dict(steps=12, lr=0.5, end=0.1, mom=0.5, slide=0.5, soft=0.0, kinds="gtrw", polish=0.25, reach=1, keep=1.0)

@dataclass
class _S(State):
    rivals: Tensor
    visits: Tensor
    heading: Tensor


def _gain(box, gradient):
    return as_planes(torch.maximum(gradient * (box.high - box.clean), gradient * (box.low - box.clean))).sum(1)


def search_by_gradients(cohort: Cohort, queries: int) -> Search:
    box = box_of(cohort)
    best = cohort.track(Patch.in_points(cohort.best(), box))
    patch = cohort.track(Patch.in_points(cohort.best(), box))
    s = cohort.track(_S(nearest_rivals(cohort.clean_scores, cohort.labels, 9), torch.zeros_like(best.sheet[:, 0]), torch.zeros_like(best.sheet)))
    sides, winners = Sides.of(cohort), Winners(best)

    def toward(rank, scores, rows):
        return cohort.aim.lead_of(s.rivals[rows, rank], scores, cohort.labels[rows])

    def climb(loss, steps, lr):
        s.heading = torch.zeros_like(patch.sheet)
        for step in cohort.steps(steps):
            box = box_of(cohort)
            t = step / steps
            reply = yield Candidate(patch.points(box), loss, softness=P["soft"] * max(0, 1 - 1.5 * t))
            patch.margin = reply.margin
            winners.note(patch)
            best.take(patch, patch.margin > best.margin)
            resized = sides.resize(cohort, reply.margin, step % 2 == 1)
            best.margin = best.margin.masked_fill(resized, -math.inf)
            g = as_planes(reply.gradient)
            square = rectangles(patch.place, box.side, g.shape)
            g = g / ((g.abs() * square[:, None]).sum((1, 2, 3), keepdim=True) + 1e-30)
            s.heading = P["mom"] * s.heading + g
            size = lr + (P["end"] - lr) * t
            patch.sheet = (patch.sheet + size * s.heading.sign()).clamp(0, 1)
            if (P["slide"] and t < P["keep"]) or resized.any():
                box = box_of(cohort)
                worth = (s.heading * (as_planes(box.low) + patch.sheet * as_planes(box.high - box.low) - as_planes(box.clean))).sum(1) if False else (s.heading * (patch.sheet - Patch.in_points(box.clean, box).sheet)).sum(1)
                worth = torch.where(square, worth, P["slide"] * worth)
                patch.place = box.best_place(square_sums(worth, box.side))

    runs = int(queries * (1 - P["polish"])) // (P["steps"] + 1)
    nt = 0
    for run in range(runs):
        kind = P["kinds"][run % len(P["kinds"])]
        loss = cohort.log_odds
        box = box_of(cohort)
        if kind in "tTR":
            loss = partial(toward, nt % s.rivals.shape[1]); nt += 1
        if kind in "gtT":
            reply = yield Candidate(box.clean, loss)
            merit = square_sums(_gain(box, reply.gradient), box.side) * 0.5 ** (square_sums(s.visits, box.side) / box.side.square()[:, None, None])
            start = Patch.untried((as_planes(reply.gradient) > 0).to(best.sheet), box.best_place(merit))
        elif kind == "w" and len(winners):
            start = winners.drawn(cohort)
            start = start.moved_to(nearest_place(box, start.place))
        elif kind == "W" and len(winners):
            start = winners.drawn(cohort).moved_to(best.place)
        elif kind == "b":
            start = Patch.untried(cohort.random.uniform(*best.sheet.shape[1:]).round(), best.place)
        elif kind == "m":
            start = best.moved_to(box.random_place(cohort.random))
        else:
            start = Patch.untried(cohort.random.uniform(*best.sheet.shape[1:]).round(), box.random_place(cohort.random))
        patch.take(start, cohort.live)
        yield from climb(loss, P["steps"], P["lr"])
        s.visits = s.visits + rectangles(patch.place, box_of(cohort).side, s.visits.shape)
    patch.take(best, cohort.live)
    yield from climb(cohort.margin, queries - runs * (P["steps"] + 1), P["lr"] / 2)
