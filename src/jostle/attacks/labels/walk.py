"""Walk along the decision boundary toward the input, from labels alone, in Linf or L2.

It holds a heading and a size. Every query nudges the heading at random. The label says whether the nudge helped, so the
heading turns with it or against it; and the size shrinks after each wrong label and grows after each right one, which
holds the walk on the boundary. This is HopSkipJump's gradient estimate and its bisection, made one running process.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.layout import Layout
from jostle.attacks.patterns import detail, standardised, waves
from jostle.attacks.protocol import Candidate, Cohort, Probe, Search, where
from jostle.attacks.smoothness import Smoothness
from jostle.goals import Aim
from jostle.spaces import Ball
from jostle.spaces.ball import dot

STARTS = 8
_NUDGE = 0.5  # as a share of the heading's length
_PACE = 1.05  # of turning, over the root of the steps so far
_PULL = 0.05  # how fast the size changes, against the heading
_SHARPNESS = 4.0  # in Linf, values of the heading beyond one part in so many of the usual go all the way
_SETTLING = {"linf": 1.5, "l2": 2.5}  # how fast nudges turn from smooth to rough
_SMOOTHNESS = 2.6  # a label is one bit, so the prior is narrower than for scores
_TRY_EVERY = 16  # steps, for the heading without a nudge
_LAP = {"linf": 16, "l2": 8}  # steps for each value
_HEAT = 600  # The size of a walk after so many steps shows how near its boundary is.
_FAR = 1.9  # A walk of more radii than this after a heat seldom reaches the ball.
_CHALLENGERS = (3, 1, 0)  # These are the numbers of the rays that they start along: smooth noise, waves and detail.
_SPARE_RAYS = (5, 7, 3, 1)  # These are tried if a challenger's own ray does not fool the model.
_BUDGET_FOR_A_CHALLENGER = 3000
_WALK_STATE = ("heading", "size", "plain_size", "sharpness", "streak")


def ask(region: Ball, offset: Tensor, only: Tensor | None = None) -> Probe:
    return Probe(region.moved(offset)[:, None], only)


def start(cohort: Cohort, prior: Smoothness, inputs: Tensor, classes: Tensor, tries: int) -> Search:
    """Find the nearest point on the boundary among a few directions."""
    s = cohort.state
    _forget_the_start(cohort)
    for attempt in cohort.steps():
        lost = s.size.isinf()
        if attempt >= tries and not (lost & cohort.live).any():
            return
        if attempt >= min(cohort.budget // 2, 200):
            return cohort.give_up(lost)
        ray = _ray(cohort, prior, inputs, classes, attempt + STARTS - tries)
        yield from _try_ray(cohort, ray, None if attempt < tries else lost)


def _forget_the_start(cohort: Cohort) -> None:
    s = cohort.state
    s.offset = torch.zeros_like(cohort.region.clean)
    s.size = torch.full_like(s.offset.flatten(1)[:, 0], torch.inf)


def _try_ray(cohort: Cohort, ray: Tensor, only: Tensor | None) -> Search:
    """Move the start to where the ray crosses the boundary, if that is nearer."""
    s, region = cohort.state, cohort.region
    lost = s.size.isinf()
    ray = ray * spread_over((0.9 * s.size / region.extent(ray).clamp(min=1e-9)).clamp(max=1), ray)
    better = (yield ask(region, ray, only)).margin[:, 0] > 0
    low, high = torch.where(lost, 1 / 64, 1 / 3).to(s.size), torch.ones_like(s.size)
    for round_ in range(6 if better.any() else 0):
        middle, asked = (low * high).sqrt(), better & (lost | (round_ < 3))
        fooled = (yield ask(region, ray * spread_over(middle, ray), asked)).margin[:, 0] > 0
        low, high = torch.where(fooled, low, middle), torch.where(fooled, middle, high)
    s.offset = where(better, ray * spread_over(high, ray), s.offset)
    s.size = torch.where(better, region.extent(s.offset), s.size)


def _ray(cohort: Cohort, prior: Smoothness, inputs: Tensor, classes: Tensor, attempt: int) -> Tensor:
    """Toward another input, or along a pattern. Later attempts try noise of one size after another."""
    region, layout = cohort.region, Layout(cohort.shape, inputs.device)
    opening = cohort.aim is Aim.LEAVE and not region.sparse and attempt < STARTS
    pattern, reach = prior.draw(cohort.random).to(inputs), region.share * 2 ** (attempt % 8 + 1)
    if opening and layout.ordered:
        least, most = inputs.aminmax()
        reach = (most - least).maximum(2 * region.share)
        if attempt == 0:
            pattern = pattern / 3 - detail(layout, region.clean)
        elif attempt == 2:
            pattern = pattern / 3 + standardised((least + most) / 2 - region.clean)
        elif attempt in (1, 4, 6, 7):
            pattern = waves(layout, cohort.random).to(inputs).expand_as(pattern)
    fitting = (classes == cohort.labels[:, None]) == (cohort.aim is Aim.REACH)
    score, other = (cohort.random.uniform(len(inputs)) + fitting).max(1)
    to_another = (score >= 1) & (attempt % 2 == 1 if opening else attempt < 2 * STARTS)
    ray = region.in_radii(where(to_another, inputs[other] - region.clean, pattern * reach))
    if opening and region.name == "linf":
        return _offset(region, standardised(ray), region.extent(region.bounded(ray)), _SHARPNESS)
    return ray


def _offset(region: Ball, heading: Tensor, size: Tensor, sharpness: Tensor | float) -> Tensor:
    """In radii."""
    if region.name == "linf":
        return (heading * sharpness).clamp_(-1, 1).mul_(spread_over(size, heading))
    offset = heading * spread_over(size / region.norm(heading).clamp(min=1e-30), heading)
    cut = region.norm(region.bounded(offset)).clamp(min=1e-30)
    return region.bounded(offset.mul_(spread_over((size / cut).clamp(max=3), heading)))


def walk(cohort: Cohort) -> Search:
    """A walk stays on the boundary of the class it set out from, so once it has settled another begins."""
    s, layout = cohort.state, Layout(cohort.shape, cohort.rows.device)
    inputs, classes = cohort.region.clean, s.clean_scores.argmax(1)
    s.slot, headings = torch.arange(len(cohort), device=inputs.device), torch.zeros_like(inputs)
    prior, steps = Smoothness(layout, 1.5, inputs.device), max(_HEAT, _LAP[cohort.region.name] * inputs[0].numel())
    # Small inputs need no challengers, since their laps are short.
    races = cohort.region.name == "linf" and not cohort.minimising and steps > _BUDGET_FOR_A_CHALLENGER
    challengers = _CHALLENGERS[: cohort.budget // _BUDGET_FOR_A_CHALLENGER] if races else ()
    for lap in cohort.steps():
        yield from start(cohort, prior, inputs, classes, 1 if lap else STARTS)
        _set_out(cohort)
        yield from _approach(cohort, layout, headings, range(_HEAT))
        for first_ray in challengers:
            draw_ray = partial(_ray, cohort, prior, inputs, classes)
            yield from _challenge(cohort, layout, headings, draw_ray, first_ray)
        yield from _approach(cohort, layout, headings, range(_HEAT, steps))


def _challenge(
    cohort: Cohort, layout: Layout, headings: Tensor, draw_ray: Callable[[int], Tensor], first_ray: int
) -> Search:
    """Walk a heat from a new start, which often meets another class, and keep whichever walk came nearer.

    Only inputs that are still far from the ball take part. The others wait, at no cost in queries.
    """
    s = cohort.state
    s.racing = (s.size > _FAR) & cohort.live
    if not s.racing.any():
        return
    for name in _WALK_STATE:  # They are kept in the state, so that they lose the rows of finished inputs too.
        setattr(s, f"held_{name}", getattr(s, name))
    _forget_the_start(cohort)
    for number in (first_ray, *_SPARE_RAYS):
        if (lost := s.racing & s.size.isinf()).any():
            yield from _try_ray(cohort, draw_ray(number), lost)
    s.racing = s.racing & s.size.isfinite()
    _set_out(cohort)
    yield from _for_the_racers(cohort, _approach(cohort, layout, headings.clone(), range(_HEAT)))
    won = s.racing & (s.size < s.held_size)
    for name in _WALK_STATE:
        held = getattr(s, f"held_{name}")
        setattr(s, name, torch.where(spread_over(won, held), getattr(s, name), held))


def _for_the_racers(cohort: Cohort, search: Search) -> Search:
    """Pass on a search's queries about the inputs that are racing, for as long as there are any."""
    s = cohort.state
    with suppress(StopIteration):
        asked = next(search)
        while (s.racing & cohort.live).any():
            only = s.racing if asked.only is None else s.racing & asked.only
            asked = search.send((yield replace(asked, only=only)))


def _set_out(cohort: Cohort) -> None:
    s = cohort.state
    s.size = s.plain_size = s.size.nan_to_num(posinf=1)
    s.heading, s.streak = standardised(s.offset), torch.zeros_like(s.size)
    s.sharpness = spread_over(1 / s.heading.flatten(1).abs().amax(1).clamp(min=1), s.heading)  # as the start was


def _approach(cohort: Cohort, layout: Layout, headings: Tensor, steps: range) -> Search:
    """`headings` holds those of all the inputs, finished ones too, for the others to try."""
    s, values = cohort.state, headings[0].numel()
    for step, _ in zip(steps, cohort.steps()):
        region = cohort.region
        if step % _TRY_EVERY == 0 or step == steps.start:
            settled = _SETTLING[region.name] * (step - step % _TRY_EVERY) / values
            prior = Smoothness(layout, _SMOOTHNESS, headings.device, settled=settled)
        if step % _TRY_EVERY == 0:
            yield from _try_the_heading(cohort)
            headings.index_copy_(0, s.slot, s.heading)
        if len(headings) > 1 and step % (4 if step < 100 else 32) == 0:
            yield from _try_a_peer(cohort, headings)

        nudge = prior.draw(cohort.random).to(s.heading) * (region.radius > 0)
        if region.name == "l2" and step % 4 == 1:  # strengthen the heading here and weaken it there, however fine it is
            nudge *= s.heading
        nudge = standardised(nudge)
        nudge.addcmul_(s.heading, spread_over(dot(nudge, s.heading), nudge), value=-1 / values)
        reply = yield ask(region, _offset(region, s.heading.add(nudge, alpha=_NUDGE), s.size, s.sharpness))
        side = (reply.margin[:, 0] > 0).to(s.size) * 2 - 1

        # A run of equal answers means that the walk has left the boundary, so it is pulled harder and turned less.
        s.streak = torch.lerp(s.streak, side, 0.2)
        pace = _PACE / (step + 30) ** 0.5
        s.heading = standardised(s.heading.addcmul(nudge, spread_over(side - s.streak / 2, nudge), value=pace))
        s.size = s.size * (1 - pace * _PULL * side * (1 + 8 * s.streak.square()))
        s.sharpness = (1.02 * s.sharpness).clamp_(max=_SHARPNESS)


def _try_the_heading(cohort: Cohort) -> Search:
    """Without a nudge it fools the model at a smaller size."""
    s, region = cohort.state, cohort.region
    s.size = s.size.minimum(2 * region.widest)
    s.plain_size = s.plain_size.clamp(0.8 * s.size, s.size)
    if cohort.minimising:
        fooled = (yield ask(region, _offset(region, s.heading, s.plain_size, s.sharpness))).margin[:, 0] > 0
    else:
        near = s.plain_size < 1.03
        if near.any():  # by turns at the edge of the ball, and just past the boundary, in case it curves back
            size = torch.where(cohort.random.uniform(1)[:, 0] < 0.5, s.size.clamp(max=1), 1)
            yield Candidate(region.moved(_offset(region, s.heading, size, s.sharpness)), only=near)
        offset = _offset(region, s.heading, s.plain_size, s.sharpness)
        fooled = (yield ask(region, offset, ~near)).margin[:, 0] > 0
    s.plain_size = s.plain_size * torch.where(fooled, 0.97, 1.02)


def _try_a_peer(cohort: Cohort, headings: Tensor) -> Search:
    """Take over another input's heading, if it does better than this one's own."""
    s, region = cohort.state, cohort.region
    ahead = 1 + (cohort.random.uniform(1)[:, 0] * (len(headings) - 1)).long()
    heading, size = headings[(s.slot + ahead) % len(headings)], 0.9 * s.plain_size.minimum(s.size)
    better = (yield ask(region, _offset(region, heading, size, _SHARPNESS))).margin[:, 0] > 0
    s.heading, s.size = where(better, heading, s.heading), torch.where(better, size, s.size)
    s.sharpness = s.sharpness.masked_fill(spread_over(better, s.sharpness), _SHARPNESS)
