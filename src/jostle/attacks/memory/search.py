"""The loop: pick a move, ask, learn from every class's score, and keep the move if it helped."""

import math
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.layout import Layout
from jostle.attacks.memory.bandit import Bandit
from jostle.attacks.memory.belief import Belief
from jostle.attacks.memory.sources import Sources, Turn
from jostle.attacks.protocol import Candidate, Cohort, Method, Search, one_hot, where
from jostle.attacks.smoothness import Smoothness
from jostle.attacks.square import RESCORE_EVERY

# For each source, the base weights of moves that change all of the input, a quarter of it, a sixteenth...
ARMS = {
    "belief": (12, 3, 1, 0.5),
    "flat": (0, 0, 1, 1),
    "wave": (1, 1, 1),
    "peer": (1, 1, 1),
    "kin": (1, 1),
    "example": (1, 1),
    "scatter": (1, 1, 1),
    "guide": (12, 2),
}
STALL, STALL_SHARE, KEEP, JUMP, PROG = 1e9, 0.1, 0.3, 0, 0.9
ALPHA, WHIM = 0, 0
_LARGE = 2**15  # values in an input, above which fewer rivals and measurements are kept


@dataclass(frozen=True)
class Settings:
    """Not for tuning: the benchmark switches parts off through these."""

    arms: dict[str, tuple[float, ...]] = field(default_factory=lambda: ARMS)
    smoothness: float = 1.5
    exploration: float = 0.18
    softness: float = 0.6  # of the maximum over rivals, as a share of the margin that is left
    rivals: int = 9
    memory: int = 16
    adapt: bool = True


def memory_search(cohort: Cohort, settings: Settings) -> Search:
    s, device = cohort.state, cohort.rows.device
    layout, large = Layout(cohort.shape, device), math.prod(cohort.shape) > _LARGE
    patience = _patience(cohort, layout)
    if not patience:
        return
    others = s.clean_scores.scatter(1, cohort.labels[:, None], -math.inf)
    s.rivals = others.topk(min(settings.rivals, 3 if large else 9, others.shape[1] - 1), 1).indices
    classes = s.clean_scores.shape[1]
    s.point, s.silent = cohort.region.clean, one_hot(s.clean_scores)
    s.leads = _leads(cohort, s.clean_scores, classes)
    s.gap = s.leads.amax(1).abs()

    prior = Smoothness(layout, settings.smoothness, device)
    belief = Belief(cohort, prior, s.leads.shape[1], 6 if large else settings.memory)
    sources, names = Sources(cohort, layout, prior, settings.exploration), list(settings.arms)
    arms = [(name, 4.0**-size, weight) for name in names for size, weight in enumerate(settings.arms[name]) if weight]
    source_of = torch.tensor([names.index(name) for name, _, _ in arms], device=device)
    share_of = torch.tensor([share for _, share, _ in arms], device=device)
    bandit = Bandit(cohort, torch.stack([sources.usable(name) * float(weight) for name, _, weight in arms], 1))
    opener = next((i for name in ("guide", "wave") for i, arm in enumerate(arms) if arm[0] == name and sources.usable(name).any()), 0)
    s.stalled, s.mark = torch.zeros_like(s.gap), s.gap.clone()
    s.whim = 0 * s.leads
    sign = -1 if cohort.targeted else 1

    for step in cohort.steps():
        region, draws = cohort.region, cohort.random.uniform(1 + len(layout.spatial))
        temperature = settings.softness * s.leads.amax(1, keepdim=True).abs() + 1e-12
        if step % 8 == 0:
            up, down = (region.in_radii(e - s.point).flatten(1)[:, None] for e in (region.high, region.low))
            s.bonus = ALPHA * torch.maximum(s.slopes * up, s.slopes * down).sum(2) if ALPHA else 0 * s.leads
        bonus = s.bonus + s.whim * WHIM * s.gap[:, None]
        weights = sign * ((s.leads + bonus) / temperature).softmax(1)
        gradient = belief.gradient(weights).view_as(s.point)

        arm = bandit.pick(draws[:, 0]) if step else torch.full_like(cohort.rows, opener)
        kick = s.stalled > STALL + step * STALL_SHARE
        if kick.any():
            s.slopes[kick] *= KEEP
            s.whim = where(kick, cohort.random.normal(s.leads.shape[1]).to(s.whim), s.whim)
            s.stalled = s.stalled * ~kick
            if JUMP:
                arm = torch.where(kick, bandit.pick(draws[:, 0], share_of == 1), arm)
                s.mark = torch.where(kick, torch.inf, s.mark)
        source, share, goal = source_of[arm], share_of[arm], torch.empty_like(s.point)
        for number in source.unique().tolist():
            rows, name = (source == number).nonzero()[:, 0], names[number]
            direction = getattr(sources, name)(Turn(rows, gradient[rows], cohort.random.for_rows(rows, number)))
            goal[rows] = (direction if name == "scatter" else region.extreme(direction)).to(goal.dtype)
        window = layout.loose_windows(draws[:, 1:], share) if layout.ordered else _some_columns(cohort, share)
        trial = region.turn(s.point, goal, window, share)
        if (idle := (trial - s.point).flatten(1).abs_().amax(1) == 0).any():
            trial = region.turn(s.point, goal * spread_over(1 - 2.0 * idle, goal), window, share)

        reply = yield Candidate(trial)
        leads = where(reply.valid, _leads(cohort, reply.scores, classes), s.leads)
        points = reply.points if reply.valid.all() else where(reply.valid, reply.points, s.point)
        belief.measure(region.in_radii(points - s.point), leads - s.leads, weights)
        rise = sign * (((leads + bonus) / temperature).logsumexp(1) - ((s.leads + bonus) / temperature).logsumexp(1))
        won = reply.margin > 0
        if settings.adapt and step:
            bandit.reward(arm, torch.where(won, 1, (rise * temperature[:, 0] / (s.gap + 1e-12)).clamp(0, 1)).float(), reply.valid)

        kept = (reply.valid & ((rise >= 0) | won | kick & bool(JUMP)) if step else reply.valid).nonzero()[:, 0]  # ties too, to cross plateaus
        s.point, s.leads = s.point.index_copy(0, kept, points[kept]), s.leads.index_copy(0, kept, leads[kept])
        gain = s.gap + sign * s.leads.amax(1)
        left = s.gap - gain
        s.stalled, s.mark = torch.where(left < PROG * s.mark, 0, s.stalled + 1), torch.where(left < PROG * s.mark, left, s.mark)
        sources.publish(kept, region.bearing(s.point)[kept], gain[kept].clamp(min=0))

        if cohort.noisy and step % RESCORE_EVERY == 0:
            reply = yield Candidate(s.point)
            s.leads = where(reply.valid, _leads(cohort, reply.scores, classes), s.leads)
        if step < patience and s.silent.any():
            s.silent = s.silent & one_hot(reply.scores)
            cohort.give_up(s.silent & (step + 1 == patience))


def _leads(cohort: Cohort, scores: Tensor, classes: int) -> Tensor:
    """Of each rival over the label, and last of the best among the remaining classes."""
    followed, dtype = torch.cat([cohort.labels[:, None], cohort.state.rivals], 1), cohort.region.clean.dtype
    picked = scores.gather(1, followed)
    if followed.shape[1] < classes:
        picked = torch.cat([picked, scores.scatter(1, followed, -math.inf).amax(1, keepdim=True)], 1)
    return (picked[:, 1:] - picked[:, :1]).to(dtype)


def _some_columns(cohort: Cohort, share: Tensor) -> Tensor:
    """A table's columns have no order, so a window is any of those that can change, and at least one."""
    draws = cohort.random.uniform(*cohort.shape) + (cohort.region.low == cohort.region.high)
    return (draws < share[:, None]) | (draws == draws.amin(1, keepdim=True))


def _patience(cohort: Cohort, layout: Layout) -> float:
    """Steps to wait for a reply that is more than a label, before leaving an input to the label-only attacks."""
    if cohort.region.confined:
        return math.inf  # they work from outside the ball
    if math.prod(cohort.shape) <= 32:
        return max(1, min(cohort.budget // 3, 300))  # few enough values for blind tries to work
    return 0 if len(cohort) >= 4 and one_hot(cohort.state.clean_scores).all() else 20


def method(then: Method | None = None, settings: Settings = Settings()) -> Method:  # noqa: B008
    """Cohorts are large, since their inputs teach each other."""
    return Method(partial(memory_search, settings=settings), lambda features: 0.2, most_inputs=256, then=then)
