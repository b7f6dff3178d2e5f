"""Walk along the decision boundary toward the input, from labels alone, in a norm that is not sparse.

It holds a heading and a size. Every query nudges the heading at random. The label says whether the nudge helped, so the
heading turns with it or against it; and the size shrinks after each wrong label and grows after each right one, which
holds the walk on the boundary. This is HopSkipJump's gradient estimate and its bisection, made one running process.
"""

from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.layout import Layout
from jostle.attacks.patterns import detail, standardised, waves
from jostle.attacks.protocol import Candidate, Cohort, Probe, Reply, Search, State, where
from jostle.attacks.smoothness import Smoothness
from jostle.goals import Aim
from jostle.spaces import Ball
from jostle.spaces.ball import dot
from jostle.spaces.linf import LinfBall

STARTS = 8
_NUDGE = 0.5  # A nudge has this share of the heading's length.
_PACE = 1.05  # The heading turns by so much, over the root of the steps so far.
_PULL = 0.05  # The size changes at this share of that pace.
_SHARPNESS = 4.0  # In Linf, a value goes all the way if its heading is over one part in so many of the usual.
_SETTLING, _LINF_SETTLING = 2.5, 1.5  # Nudges turn from smooth to rough at this pace.
_SMOOTHNESS = 2.6  # A label is one bit, so the prior is narrower than for scores.
_TRY_EVERY = 16  # The heading is tried without a nudge after so many steps.
_LAP, _LINF_LAP = 8, 16  # A walk takes so many steps for each value.
_HEAT = 600  # The size of a walk after so many steps shows how near its boundary is.
_FAR = 1.9  # A walk of more radii than this after a heat seldom reaches the ball.
_CHALLENGERS = (3, 1, 0)  # These are the numbers of the rays that they start along: smooth noise, waves and detail.
_SPARE_RAYS = (5, 7, 3, 1)  # These are tried if a challenger's own ray does not fool the model.
_BUDGET_FOR_A_CHALLENGER = 3000


@dataclass
class Crossing(State):
    """A crossing is the nearest point on the boundary that the rays have found so far."""

    offset: Tensor
    size: Tensor  # This is the offset's length in radii, or infinity if no ray has fooled the model.


class _Walk(State):
    def __init__(self, start: Crossing) -> None:
        self.heading = standardised(start.offset)
        # A nudged heading meets the boundary at `size`, and the heading itself at `plain_size`.
        self.size = self.plain_size = start.size.nan_to_num(posinf=1)
        # In Linf, the heading is multiplied by this and clipped to the box. At first, nothing is clipped.
        self.sharpness = spread_over(1 / LinfBall.norm(self.heading).clamp(min=1), self.heading)
        self.streak = torch.zeros_like(self.size)  # This is the running mean of the answers: 1 for fooled, else -1.


@dataclass
class _Entrants(State):
    slot: Tensor  # This is the input's row in the table of headings.
    racing: Tensor  # The input takes part in the present challenge.


def ask(region: Ball, offset: Tensor, only: Tensor | None = None) -> Probe:
    return Probe(region.moved(offset)[:, None], only)


class Rays:
    """A walk starts where a ray from the input crosses the boundary."""

    def __init__(self, cohort: Cohort, layout: Layout) -> None:
        self._cohort, self._layout, self._prior = cohort, layout, Smoothness(layout, 1.5, cohort.rows.device)
        # Rays may point at any of these inputs, even after it has left the cohort.
        self._inputs, self._classes = cohort.region.clean, cohort.clean_scores.argmax(1)

    def no_crossing(self) -> Crossing:
        clean = self._cohort.region.clean
        return self._cohort.track(Crossing(torch.zeros_like(clean), clean.new_full((len(clean),), torch.inf)))

    def nearest_crossing(self, tries: int) -> Generator[Probe, Reply, Crossing]:
        """Try so many rays for every input, and more for those that have found no boundary yet."""
        cohort, crossing = self._cohort, self.no_crossing()
        for attempt in cohort.steps():
            lost = crossing.size.isinf()
            if attempt >= tries and not (lost & cohort.live).any():
                break
            if attempt >= min(cohort.budget // 2, 200):
                cohort.give_up(lost)
                break
            yield from self.follow(attempt + STARTS - tries, crossing, None if attempt < tries else lost)
        return crossing

    def follow(self, number: int, crossing: Crossing, only: Tensor | None) -> Generator[Probe, Reply, None]:
        """Move the crossing to where one ray meets the boundary, if that is nearer."""
        region, ray, lost = self._cohort.region, self._ray(number), crossing.size.isinf()
        ray = ray * spread_over((0.9 * crossing.size / region.extent(ray).clamp(min=1e-9)).clamp(max=1), ray)
        better = (yield ask(region, ray, only)).margin[:, 0] > 0
        low, high = torch.where(lost, 1 / 64, 1 / 3).to(crossing.size), torch.ones_like(crossing.size)
        for round_ in range(6 if better.any() else 0):
            middle, asked = (low * high).sqrt(), better & (lost | (round_ < 3))
            fooled = (yield ask(region, ray * spread_over(middle, ray), asked)).margin[:, 0] > 0
            low, high = torch.where(fooled, low, middle), torch.where(fooled, middle, high)
        crossing.offset = where(better, ray * spread_over(high, ray), crossing.offset)
        crossing.size = torch.where(better, region.extent(crossing.offset), crossing.size)

    def _ray(self, number: int) -> Tensor:
        """Return a step toward another input, or along a pattern. Later rays try noise of one size after another."""
        cohort, region, layout, inputs = self._cohort, self._cohort.region, self._layout, self._inputs
        opening = cohort.aim is Aim.LEAVE and not region.sparse and number < STARTS
        pattern, reach = self._prior.draw(cohort.random).to(inputs), region.share * 2 ** (number % 8 + 1)
        if opening and layout.ordered:
            least, most = inputs.aminmax()
            reach = (most - least).maximum(2 * region.share)
            if number == 0:
                pattern = pattern / 3 - detail(layout, region.clean)
            elif number == 2:
                pattern = pattern / 3 + standardised((least + most) / 2 - region.clean)
            elif number in (1, 4, 6, 7):
                pattern = waves(layout, cohort.random).to(inputs).expand_as(pattern)
        fitting = (self._classes == cohort.labels[:, None]) == (cohort.aim is Aim.REACH)
        score, other = (cohort.random.uniform(len(inputs)) + fitting).max(1)
        to_another = (score >= 1) & (number % 2 == 1 if opening else number < 2 * STARTS)
        ray = region.in_radii(where(to_another, inputs[other] - region.clean, pattern * reach))
        if opening and isinstance(region, LinfBall):
            return _offset(region, standardised(ray), region.extent(region.bounded(ray)), _SHARPNESS)
        return ray


def _offset(region: Ball, heading: Tensor, size: Tensor, sharpness: Tensor | float) -> Tensor:
    """Return the step of this size along a heading, in radii."""
    if isinstance(region, LinfBall):
        return (heading * sharpness).clamp_(-1, 1).mul_(spread_over(size, heading))
    offset = heading * spread_over(size / region.norm(heading).clamp(min=1e-30), heading)
    cut = region.norm(region.bounded(offset)).clamp(min=1e-30)
    return region.bounded(offset.mul_(spread_over((size / cut).clamp(max=3), heading)))


def walk(cohort: Cohort) -> Search:
    """A walk stays on the boundary of the class it set out from, so once it has settled another begins."""
    clean, in_linf = cohort.region.clean, isinstance(cohort.region, LinfBall)
    rays, headings = Rays(cohort, Layout(cohort.shape, clean.device)), torch.zeros_like(clean)
    entrants = cohort.track(_Entrants(torch.arange(len(cohort), device=clean.device), torch.zeros_like(cohort.live)))
    steps = max(_HEAT, (_LINF_LAP if in_linf else _LAP) * clean[0].numel())
    # Small inputs need no challengers, since their laps are short.
    races = in_linf and not cohort.minimising and steps > _BUDGET_FOR_A_CHALLENGER
    challengers = _CHALLENGERS[: cohort.budget // _BUDGET_FOR_A_CHALLENGER] if races else ()
    for lap in cohort.steps():
        crossing = yield from rays.nearest_crossing(1 if lap else STARTS)
        state = cohort.track(_Walk(crossing))
        yield from _approach(cohort, state, entrants, headings, range(_HEAT))
        for first_ray in challengers:
            yield from _challenge(cohort, state, entrants, headings, rays, first_ray)
        yield from _approach(cohort, state, entrants, headings, range(_HEAT, steps))


def _challenge(cohort: Cohort, held: _Walk, entrants: _Entrants, headings: Tensor, rays: Rays, first: int) -> Search:
    """Walk a heat from a new start, which often meets another class, and keep whichever walk came nearer.

    Only inputs that are still far from the ball take part. The others wait, at no cost in queries.
    """
    entrants.racing = (held.size > _FAR) & cohort.live
    if not entrants.racing.any():
        return
    crossing = rays.no_crossing()
    for number in (first, *_SPARE_RAYS):
        if (lost := entrants.racing & crossing.size.isinf()).any():
            yield from rays.follow(number, crossing, lost)
    entrants.racing = entrants.racing & crossing.size.isfinite()
    challenger = cohort.track(_Walk(crossing))
    heat = _approach(cohort, challenger, entrants, headings.clone(), range(_HEAT))
    yield from _for_the_racers(cohort, entrants, heat)
    won = entrants.racing & (challenger.size < held.size)
    for name, values in vars(challenger).items():
        setattr(held, name, torch.where(spread_over(won, values), values, getattr(held, name)))


def _for_the_racers(cohort: Cohort, entrants: _Entrants, search: Search) -> Search:
    """Pass on a search's queries about the inputs that are racing, for as long as there are any."""
    with suppress(StopIteration):
        asked = next(search)
        while (entrants.racing & cohort.live).any():
            only = entrants.racing if asked.only is None else entrants.racing & asked.only
            asked = search.send((yield replace(asked, only=only)))


def _approach(cohort: Cohort, state: _Walk, entrants: _Entrants, headings: Tensor, steps: range) -> Search:
    """`headings` holds those of all the inputs, finished ones too, for the others to try."""
    layout, values = Layout(cohort.shape, headings.device), headings[0].numel()
    in_linf = isinstance(cohort.region, LinfBall)
    for step, _ in zip(steps, cohort.steps()):
        region = cohort.region
        if step % _TRY_EVERY == 0 or step == steps.start:
            settled = (_LINF_SETTLING if in_linf else _SETTLING) * (step - step % _TRY_EVERY) / values
            prior = Smoothness(layout, _SMOOTHNESS, headings.device, settled=settled)
        if step % _TRY_EVERY == 0:
            yield from _try_the_heading(cohort, state)
            headings.index_copy_(0, entrants.slot, state.heading)
        if len(headings) > 1 and step % (4 if step < 100 else 32) == 0:
            yield from _try_a_peer(cohort, state, entrants.slot, headings)

        nudge = prior.draw(cohort.random).to(state.heading) * (region.radius > 0)
        if not in_linf and step % 4 == 1:  # Strengthen the heading here and weaken it there, however fine it is.
            nudge *= state.heading
        nudge = standardised(nudge)
        nudge.addcmul_(state.heading, spread_over(dot(nudge, state.heading), nudge), value=-1 / values)
        reply = yield ask(region, _offset(region, state.heading.add(nudge, alpha=_NUDGE), state.size, state.sharpness))
        side = (reply.margin[:, 0] > 0).to(state.size) * 2 - 1

        # A run of equal answers means that the walk has left the boundary, so it is pulled harder and turned less.
        state.streak = torch.lerp(state.streak, side, 0.2)
        pace = _PACE / (step + 30) ** 0.5
        turn = spread_over(side - state.streak / 2, nudge)
        state.heading = standardised(state.heading.addcmul(nudge, turn, value=pace))
        state.size = state.size * (1 - pace * _PULL * side * (1 + 8 * state.streak.square()))
        state.sharpness = (1.02 * state.sharpness).clamp_(max=_SHARPNESS)


def _try_the_heading(cohort: Cohort, state: _Walk) -> Search:
    """Without a nudge, the heading fools the model at a smaller size."""
    region = cohort.region
    state.size = state.size.minimum(2 * region.widest)
    state.plain_size = state.plain_size.clamp(0.8 * state.size, state.size)
    near = None if cohort.minimising else state.plain_size < 1.03
    if near is not None and near.any():
        # Try by turns at the edge of the ball and just past the boundary, in case the boundary curves back.
        size = torch.where(cohort.random.uniform(1)[:, 0] < 0.5, state.size.clamp(max=1), 1)
        yield Candidate(region.moved(_offset(region, state.heading, size, state.sharpness)), only=near)
    offset = _offset(region, state.heading, state.plain_size, state.sharpness)
    fooled = (yield ask(region, offset, None if near is None else ~near)).margin[:, 0] > 0
    state.plain_size = state.plain_size * torch.where(fooled, 0.97, 1.02)


def _try_a_peer(cohort: Cohort, state: _Walk, slot: Tensor, headings: Tensor) -> Search:
    """Take over another input's heading, if it does better than this one's own."""
    region = cohort.region
    ahead = 1 + (cohort.random.uniform(1)[:, 0] * (len(headings) - 1)).long()
    heading, size = headings[(slot + ahead) % len(headings)], 0.9 * state.plain_size.minimum(state.size)
    better = (yield ask(region, _offset(region, heading, size, _SHARPNESS))).margin[:, 0] > 0
    state.heading, state.size = where(better, heading, state.heading), torch.where(better, size, state.size)
    state.sharpness = state.sharpness.masked_fill(spread_over(better, state.sharpness), _SHARPNESS)
