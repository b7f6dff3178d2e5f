"""Make one run toward the boundary, for some of a cohort's inputs."""

import math
from collections.abc import Generator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.gradient.descent.rounds import DescentRound, DescentStart
from jostle.attacks.gradient.descent.steppers import Observation, stepper_for
from jostle.attacks.gradient.targeted_pgd import hardening
from jostle.attacks.protocol import Candidate, Cohort, Probe, Reply, Search, State, where
from jostle.goals import Aim
from jostle.goals.aim import leads, pick, rival_scores
from jostle.spaces.ball import dot
from jostle.spaces.l0 import L0Ball

_SOFTNESS = 0.5  # The temperature of the soft maximum over rivals is this share of the clean margin.
# A step on the clean slopes alone goes at most so many times the least estimate, and at most so many radii.
_FIRST_REACH, _FARTHEST_GUESS = 1.5, 8.0
_EXTRAPOLATION_PENALTY = 0.3  # This share of an extrapolation is added to the estimate.
_NO_GUESS = 3  # A point with a larger shortfall says nothing of the distance.
_MODEL_RESISTS = 0.3  # This shortfall is assumed where the differentiated scores are fooled and the model is not.
_MODEL_YIELDS = -0.1  # This one is assumed where only the model is fooled.
_LAST_STEPS = 3


class DescentState(State):
    """All but the last two tensors have a column for each rival class that is followed."""

    def __init__(self, cohort: Cohort, rivals: Tensor) -> None:
        clean = cohort.region.clean
        self.rivals = rivals
        self.ranking = torch.zeros_like(rivals)  # These were the columns, from the nearest, when the round began.
        self.estimates = clean.new_full(rivals.shape, math.inf)  # These are the distances to the rivals, in radii.
        self.best_steps = clean.new_zeros(*rivals.shape, *cohort.shape)
        self.sure = torch.zeros_like(rivals, dtype=torch.bool)  # The best step fooled the model, or very nearly.
        self.found = clean.new_full((len(cohort),), math.inf)  # This is the least length that has fooled the model.
        self.clean_leads = leads(cohort.clean_scores, cohort.labels)


@dataclass
class BestPoint:
    """A run's best point is the one that promises the least distance."""

    estimate: Tensor
    step: Tensor
    rival: Tensor
    sure: Tensor  # It fooled the model, or very nearly.


class DescentRun:
    def __init__(self, cohort: Cohort, state: DescentState, rules: DescentRound, going: Tensor, rivals: Tensor) -> None:
        self._cohort, self._state, self._rules, self._going, self._rivals = cohort, state, rules, going, rivals
        self.rows = rows = going.nonzero()[:, 0]
        self._region, self._random = cohort.region[rows], cohort.random.for_rows(rows, 0)
        self._aim_for, self._cooling = cohort.margin_to_aim_for()[rows], 1.0
        self._rival = rivals[rows]  # This was the rival at the last point.
        cohort.random.uniform(1)  # This gives the next run other draws.

    def search(self, start: Tensor) -> Generator[Candidate | Probe, Reply, BestPoint]:
        """`start` is used only by a run that goes on from the best point."""
        state, rules, region, rows = self._state, self._rules, self._region, self.rows
        estimate = state.estimates[rows].amin(1)
        if rules.start is DescentStart.CLEAN:
            start = yield from self._by_the_clean_slopes((_FIRST_REACH * estimate).clamp(max=_FARTHEST_GUESS))
        known = torch.where(state.found[rows].isfinite(), state.found[rows], estimate.clamp(max=_FARTHEST_GUESS))
        known, least = (known, 0.0) if self._cohort.minimising else (known.clamp(1, 2), 1.0)
        stepper = stepper_for(region, rules)(region, rules, known, self._gap(), self._random)
        step = stepper.far_start() if rules.start is DescentStart.FAR else start
        best = BestPoint(torch.full_like(known, math.inf), step, self._rival, torch.zeros_like(rows, dtype=torch.bool))
        for number in range(rules.steps):
            seen = yield from self._look(step, number / rules.steps)
            self._keep(best, seen)
            step = stepper.after(seen, least)
        if rules.last and not isinstance(region, L0Ball):
            yield from self._step_across(best.step)
        return best

    def _by_the_clean_slopes(self, longest: Tensor) -> Generator[Probe, Reply, Tensor]:
        """Return the step that the slopes at the clean input call for. For a linear model, it is the answer."""
        cohort, state, region, rows = self._cohort, self._state, self._region, self.rows
        reply = yield from self._ask(torch.zeros_like(region.clean))
        if state.clean_leads.shape != reply.guide.shape:
            state.clean_leads = torch.zeros_like(reply.guide)
        state.clean_leads[rows] = leads(reply.guide, cohort.labels)[rows].to(state.clean_leads)
        slopes = reply.gradient[rows, 0] * region.radius
        step = region.shortest_gaining(slopes, (self._aim_for - reply.loss[rows]).to(slopes))
        step = where(region.extent(step) > 0, step, region.in_radii(region.random_offset(self._random)))
        return region.shrunk(step, torch.minimum(region.extent(step), longest))

    def _look(self, step: Tensor, progress: float) -> Generator[Candidate | Probe, Reply, Observation]:
        cohort, region, rows, state = self._cohort, self._region, self.rows, self._state
        self._cooling = 1 - progress
        reply = yield from self._ask(step, hardening(self._rules.softness, progress))
        lead, slopes = reply.loss[rows].to(step.dtype), reply.gradient[rows, 0] * region.radius
        fooled, length = reply.margin[rows, 0] > 0, region.extent(step).clamp(min=1e-12)
        if self._rules.any_rival and cohort.aim is Aim.LEAVE:
            self._rival = rival_scores(reply.guide[rows], cohort.labels[rows]).argmax(1)
        state.found[rows] = found = torch.minimum(state.found[rows], torch.where(fooled, length, math.inf))
        if not cohort.minimising and (inside := fooled & (length <= 1.001)).any():
            yield Candidate(self._points(step), only=torch.zeros_like(self._going).index_copy_(0, rows, inside))

        gap = self._gap()
        gained = lead + gap if isinstance(region, L0Ball) else torch.maximum(lead + gap, dot(slopes, step))
        shortfall = ((self._aim_for - lead) / gained.clamp(min=1e-12)).clamp(-0.5, 1e3).to(length)
        shortfall = torch.where((lead >= 0) & ~fooled, _MODEL_RESISTS, shortfall)
        shortfall = torch.where(fooled & (cohort.margin(reply.guide[rows], rows) < 0), _MODEL_YIELDS, shortfall)
        if (flat := dot(slopes, slopes) == 0).any():  # Any direction will do to get off a plateau.
            noise = self._random.normal(*cohort.shape).to(step) * spread_over(0.3 * gap / found.clamp(max=1), step)
            slopes = where(flat, noise * (region.radius > 0), slopes)
        return Observation(step, length, slopes, fooled, shortfall, found, progress)

    def _keep(self, best: BestPoint, seen: Observation) -> None:
        """While its steps are long, a run's guesses are poor, and only what fooled the model counts."""
        estimate = seen.length * (1 + seen.shortfall + _EXTRAPOLATION_PENALTY * seen.shortfall.abs())
        if self._rules.start is not DescentStart.CLEAN and seen.progress < 0.5:
            estimate = torch.where(seen.shortfall < 0.01, seen.length, math.inf)
        better = (estimate < best.estimate) & (seen.shortfall < _NO_GUESS)
        best.estimate, best.step = torch.where(better, estimate, best.estimate), where(better, seen.step, best.step)
        best.rival = torch.where(better, self._rival, best.rival)
        best.sure = torch.where(better, seen.shortfall < 0.01, best.sure)

    def _step_across(self, step: Tensor) -> Search:
        region = self._region
        for _ in range(_LAST_STEPS):
            seen = yield from self._look(step, 1.0)
            change = seen.shortfall.clamp(-0.05, 0.05)
            resized = region.bounded(step * spread_over(1 + change, step))
            if region.sparse:  # Most of the step's values are at their bounds already.
                missing = 1.2 * change.clamp(min=0) * dot(seen.slopes, step).clamp(min=0)
                more = replace(region, clean=region.moved(step)).shortest_gaining(seen.slopes, missing)
                resized = where(change > 0, step + more, resized)
            step = resized

    def _ask(self, step: Tensor, softness: float = 0) -> Generator[Probe, Reply, Reply]:
        return (yield Probe(self._points(step)[:, None], self._going, self._lead, softness))

    def _points(self, step: Tensor) -> Tensor:
        points, clean = self._region.moved(step), self._cohort.region.clean
        return points if len(points) == len(clean) else clean.index_copy(0, self.rows, points)

    def _lead(self, scores: Tensor, rows: Tensor) -> Tensor:
        """Return the lead of the run's rival, or else the margin with the gradient of a soft maximum over rivals."""
        cohort, labels = self._cohort, self._cohort.labels[rows]
        if cohort.aim is Aim.LEAVE and not self._rules.any_rival:
            return cohort.aim.lead_of(self._rivals[rows].clamp(max=scores.shape[1] - 1), scores, labels)
        clean_margin = cohort.aim.margin(self._state.clean_leads[rows], labels).abs()
        softness = _SOFTNESS if cohort.aim is Aim.LEAVE else _SOFTNESS * (self._cooling**2 + 0.02) / 2
        weights = (rival_scores(scores, labels).detach() / (softness * clean_margin[:, None] + 1e-12)).softmax(1)
        soft = cohort.aim.sign * ((weights * scores).sum(1) - pick(scores, labels))
        return cohort.margin(scores, rows).detach() + soft - soft.detach()

    def _gap(self) -> Tensor:
        """Return how far the lead was below zero at the clean input."""
        cohort, clean = self._cohort, self._state.clean_leads[self.rows]
        lead = cohort.aim.lead_of(self._rival.clamp(max=clean.shape[1] - 1), clean, cohort.labels[self.rows])
        return torch.maximum(-lead, self._aim_for).to(self._region.clean.dtype)
