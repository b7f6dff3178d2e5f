"""One run toward the boundary, for some of a cohort's inputs."""

import math
from collections.abc import Generator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.gradient.descent.rounds import DescentRound, Origin
from jostle.attacks.gradient.descent.steppers import Sight, stepper_for
from jostle.attacks.gradient.targeted_pgd import hardening
from jostle.attacks.labels.tighten import just_past
from jostle.attacks.protocol import Candidate, Cohort, Probe, Reply, Search, where
from jostle.goals import Aim
from jostle.goals.aim import leads, pick, rival_scores
from jostle.spaces.ball import dot

_SOFTNESS = 0.5  # of the maximum over rivals, as a share of the clean margin
_FIRST_REACH, _FARTHEST_GUESS = 1.5, 8.0  # times the least estimate, and radii: for a step on the clean slopes alone
_DOUBT = 0.3  # of an extrapolation, which is added to the estimate
_NO_GUESS = 3  # a shortfall above which a point says nothing of the distance
_UNLIKE_THE_MODEL = (0.3, -0.1)  # shortfalls, where the differentiated scores are fooled and the model is not; and back
_LAST_STEPS = 3


@dataclass
class Best:
    """The point of a run that promises the least distance."""

    estimate: Tensor
    step: Tensor
    rival: Tensor
    sure: Tensor  # it fooled the model, or all but


class Run:
    def __init__(self, cohort: Cohort, rules: DescentRound, going: Tensor, rivals: Tensor) -> None:
        self._cohort, self._rules, self._going, self._rivals = cohort, rules, going, rivals
        self.rows = rows = going.nonzero()[:, 0]
        self._region, self._random = cohort.region[rows], cohort.random.for_rows(rows, 0)
        self._aim_for, self._cooling = just_past(cohort)[rows], 1.0
        self._rival = rivals[rows]  # at the last point
        cohort.random.uniform(1)  # so that the next run has other draws

    def search(self, start: Tensor) -> Generator[Candidate | Probe, Reply, Best]:
        """`start` serves a run from the best point."""
        s, rules, region, rows = self._cohort.state, self._rules, self._region, self.rows
        estimate = s.estimates[rows].amin(1)
        if rules.origin is Origin.CLEAN:
            start = yield from self._by_the_clean_slopes((_FIRST_REACH * estimate).clamp(max=_FARTHEST_GUESS))
        known = torch.where(s.found[rows].isfinite(), s.found[rows], estimate.clamp(max=_FARTHEST_GUESS))
        known, least = (known, 0.0) if self._cohort.minimising else (known.clamp(1, 2), 1.0)
        stepper = stepper_for(region, rules)(region, rules, known, self._gap(), self._random)
        step = stepper.far_start() if rules.origin is Origin.FAR else start
        best = Best(torch.full_like(known, math.inf), step, self._rival, torch.zeros_like(rows, dtype=torch.bool))
        for number in range(rules.steps):
            sight = yield from self._look(step, number / rules.steps)
            self._keep(best, sight)
            step = stepper.after(sight, least)
        if rules.last and region.name != "l0":
            yield from self._step_across(best.step)
        return best

    def _by_the_clean_slopes(self, longest: Tensor) -> Generator[Probe, Reply, Tensor]:
        """For a linear model, this is the answer."""
        cohort, region, rows = self._cohort, self._region, self.rows
        reply = yield from self._ask(torch.zeros_like(region.clean))
        if cohort.state.clean_leads.shape != reply.guide.shape:
            cohort.state.clean_leads = torch.zeros_like(reply.guide)
        cohort.state.clean_leads[rows] = leads(reply.guide, cohort.labels)[rows].to(cohort.state.clean_leads)
        slopes = reply.gradient[rows, 0] * region.radius
        step = region.shortest_gaining(slopes, (self._aim_for - reply.loss[rows]).to(slopes))
        step = where(region.extent(step) > 0, step, region.in_radii(region.random_offset(self._random)))
        return region.shrunk(step, torch.minimum(region.extent(step), longest))

    def _look(self, step: Tensor, progress: float) -> Generator[Candidate | Probe, Reply, Sight]:
        cohort, region, rows, s = self._cohort, self._region, self.rows, self._cohort.state
        self._cooling = 1 - progress
        reply = yield from self._ask(step, hardening(self._rules.softness, progress))
        lead, slopes = reply.loss[rows].to(step.dtype), reply.gradient[rows, 0] * region.radius
        fooled, length = reply.margin[rows, 0] > 0, region.extent(step).clamp(min=1e-12)
        if self._rules.any_rival and cohort.aim is Aim.LEAVE:
            self._rival = rival_scores(reply.guide[rows], cohort.labels[rows]).argmax(1)
        s.found[rows] = found = torch.minimum(s.found[rows], torch.where(fooled, length, math.inf))
        if not cohort.minimising and (inside := fooled & (length <= 1.001)).any():
            yield Candidate(self._points(step), only=torch.zeros_like(self._going).index_copy_(0, rows, inside))

        gap = self._gap()
        gained = lead + gap if region.name == "l0" else torch.maximum(lead + gap, dot(slopes, step))
        shortfall = ((self._aim_for - lead) / gained.clamp(min=1e-12)).clamp(-0.5, 1e3).to(length)
        shortfall = torch.where((lead >= 0) & ~fooled, _UNLIKE_THE_MODEL[0], shortfall)
        shortfall = torch.where(fooled & (cohort.margin(reply.guide[rows], rows) < 0), _UNLIKE_THE_MODEL[1], shortfall)
        if (flat := dot(slopes, slopes) == 0).any():  # off a plateau, any way will do
            noise = self._random.normal(*cohort.shape).to(step) * spread_over(0.3 * gap / found.clamp(max=1), step)
            slopes = where(flat, noise * (region.radius > 0), slopes)
        return Sight(step, length, slopes, fooled, shortfall, found, progress)

    def _keep(self, best: Best, sight: Sight) -> None:
        """While its steps are long, a run's guesses are poor, and only what fooled the model counts."""
        estimate = sight.length * (1 + sight.shortfall + _DOUBT * sight.shortfall.abs())
        if self._rules.origin is not Origin.CLEAN and sight.progress < 0.5:
            estimate = torch.where(sight.shortfall < 0.01, sight.length, math.inf)
        better = (estimate < best.estimate) & (sight.shortfall < _NO_GUESS)
        best.estimate, best.step = torch.where(better, estimate, best.estimate), where(better, sight.step, best.step)
        best.rival = torch.where(better, self._rival, best.rival)
        best.sure = torch.where(better, sight.shortfall < 0.01, best.sure)

    def _step_across(self, step: Tensor) -> Search:
        region = self._region
        for _ in range(_LAST_STEPS):
            sight = yield from self._look(step, 1.0)
            change = sight.shortfall.clamp(-0.05, 0.05)
            resized = region.bounded(step * spread_over(1 + change, step))
            if region.sparse:  # most of its values are at their bounds already
                missing = 1.2 * change.clamp(min=0) * dot(sight.slopes, step).clamp(min=0)
                more = replace(region, clean=region.moved(step)).shortest_gaining(sight.slopes, missing)
                resized = where(change > 0, step + more, resized)
            step = resized

    def _ask(self, step: Tensor, softness: float = 0) -> Generator[Probe, Reply, Reply]:
        return (yield Probe(self._points(step)[:, None], self._going, self._lead, softness))

    def _points(self, step: Tensor) -> Tensor:
        points, clean = self._region.moved(step), self._cohort.region.clean
        return points if len(points) == len(clean) else clean.index_copy(0, self.rows, points)

    def _lead(self, scores: Tensor, rows: Tensor) -> Tensor:
        """Of the run's rival; or the margin, with the gradient of a soft maximum over the rivals."""
        cohort, labels = self._cohort, self._cohort.labels[rows]
        if cohort.aim is Aim.LEAVE and not self._rules.any_rival:
            return cohort.aim.lead_of(self._rivals[rows].clamp(max=scores.shape[1] - 1), scores, labels)
        clean_margin = cohort.aim.margin(cohort.state.clean_leads[rows], labels).abs()
        softness = _SOFTNESS if cohort.aim is Aim.LEAVE else _SOFTNESS * (self._cooling**2 + 0.02) / 2
        weights = (rival_scores(scores, labels).detach() / (softness * clean_margin[:, None] + 1e-12)).softmax(1)
        soft = cohort.aim.sign * ((weights * scores).sum(1) - pick(scores, labels))
        return cohort.margin(scores, rows).detach() + soft - soft.detach()

    def _gap(self) -> Tensor:
        """What the lead lacked at the clean input."""
        cohort, clean = self._cohort, self._cohort.state.clean_leads[self.rows]
        lead = cohort.aim.lead_of(self._rival.clamp(max=clean.shape[1] - 1), clean, cohort.labels[self.rows])
        return torch.maximum(-lead, self._aim_for).to(self._region.clean.dtype)
