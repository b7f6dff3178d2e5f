"""A search for tables with constraints: change a column or two of the best row so far, mend the rules, and ask.

It learns which way each column tends to help, joins the changes that helped, and starts afresh when it is stuck.
"""

import math

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Probe, Reply, Search
from jostle.attacks.scores.memory.search import search_for_space
from jostle.domains.tables.space import TableBox

_BROOD, _GUIDED_BROOD = 16, 6  # trials at each step, without a gradient and with one
_LEAST_STEPS = 12  # that a small budget is split into
_SPARES = 1.5  # trials drawn for each one asked, since some come back from the repair unchanged
_PATIENCE = 3  # trials without a gain, for each way in which a column can move, before a new start
_EXPLORE = 0.35  # the share of draws that ignore what has been learnt
_TO_THE_END, _EVENLY = 0.5, 0.8  # of the moves: up to the first go all the way, up to the second anywhere, then short
_RETUNE, _DROP, _SECOND = 0.25, 0.1, 0.25  # the chance to move a changed column again, take one back, or move two
_SHORTEST = 0.01  # of a column's room
_BEFORE_DENSE = 0.2  # of the budget
_MEMORY = 0.9  # of a gain that a later trial does not repeat


@search_for_space.register
def _search_under_constraints(space: TableBox, cohort: Cohort, usual: Search) -> Search:
    """Without a cap on changes, the usual search follows, which moves all columns at once. Its rows are mended too."""
    if not space.constraints:
        yield from usual
    elif space.constraints.max_changed is None:
        yield from table_search(cohort, share=_BEFORE_DENSE)
        yield from usual
    else:
        yield from table_search(cohort)


def table_search(cohort: Cohort, gradients: bool = False, share: float | None = None) -> Search:
    """It stops after about a `share` of the budget, if one is given."""
    s, region = cohort.state, _region(cohort)
    brood = max(1, min(_GUIDED_BROOD if gradients else _BROOD, cohort.budget // _LEAST_STEPS))
    s.point, s.joined, s.joined_worth = region.clean, region.clean, torch.zeros_like(region.clean)
    s.margin = s.recorded = cohort.aim.margin(s.clean_scores, cohort.labels).double()
    s.clean_margin, s.stalled = s.margin, torch.zeros_like(s.margin)
    s.promise = torch.full((len(cohort), 2 * region.clean.shape[1]), math.nan).double()  # of going down, then up
    s.fresh = torch.zeros_like(cohort.live)

    for _ in cohort.steps(None if share is None else int(share * cohort.budget / brood)):
        if gradients:
            _follow_slopes(cohort, (yield Candidate(s.point, cohort.margin)))
        trials, moves = _trials(cohort, brood)
        reply = yield Probe(trials)
        _learn(cohort, reply, moves)
        if (record := s.margin > s.recorded).any():
            s.recorded = torch.maximum(s.margin, s.recorded)
            yield Candidate(s.point, only=record)
        ways = _ways(_region(cohort)).sum(1)
        s.fresh = s.stalled > (2 * brood if gradients else (_PATIENCE * ways).clamp(min=2 * brood))
        s.point = torch.where(s.fresh[:, None], cohort.region.clean, s.point)
        s.margin, s.stalled = torch.where(s.fresh, s.clean_margin, s.margin), s.stalled * ~s.fresh


def _region(cohort: Cohort) -> TableBox:
    assert isinstance(cohort.region, TableBox)
    return cohort.region


def _ways(region: TableBox) -> Tensor:
    """Whether each column can go down, and then up. A one-hot group moves by raising a member."""
    down = region.low < region.clean
    down[:, [member for group in region.constraints.one_hot for member in group]] = False
    return torch.cat([down, region.high > region.clean], 1)


def _follow_slopes(cohort: Cohort, reply: Reply) -> None:
    """The next joined trial is the corner that the gradient points to."""
    s, region, slopes = cohort.state, _region(cohort), reply.gradient.clone()
    for group in map(list, region.constraints.one_hot):
        slopes[:, group] -= (slopes * region.clean)[:, group].sum(1, keepdim=True)
    down, up = slopes * (region.low - region.clean), slopes * (region.high - region.clean)
    s.promise, s.joined_worth = torch.cat([down, up], 1).clamp(min=0), torch.maximum(down, up)
    s.joined = torch.where(s.joined_worth > 0, torch.where(up > down, region.high, region.low), region.clean)
    _keep_best_members_(region, s.joined, s.joined_worth)


def _keep_best_members_(region: TableBox, points: Tensor, worth: Tensor) -> None:
    """Where several members of a group are newly raised, the one of most worth stays."""
    for group in map(list, region.constraints.one_hot):
        clean = region.clean[:, None, group] if points.ndim == 3 else region.clean[:, group]
        claims = torch.where(points[..., group] > clean, worth[..., group], -math.inf)
        best, member = claims.max(-1, keepdim=True)
        points[..., group] = torch.where(best > -math.inf, (torch.arange(len(group)) == member).double(), clean)


def _drawn_ways(cohort: Cohort, count: int) -> Tensor:
    """Those not yet tried come first, and then those that have helped."""
    promise, ways = cohort.state.promise, _ways(_region(cohort)).double()
    known = promise.nan_to_num(0) * ways
    hope = torch.where(promise.isnan(), known.amax(1, keepdim=True) + 1e-9, known) * ways
    chances = (1 - _EXPLORE) * _shares(hope) + _EXPLORE * _shares(ways)
    edges = chances.cumsum(1)
    drawn = cohort.random.uniform(count).double() * edges[:, -1:]
    return torch.searchsorted(edges, drawn, right=True).clamp(max=ways.shape[1] - 1)


def _shares(weights: Tensor) -> Tensor:
    return weights / weights.sum(1, keepdim=True).clamp(min=1e-300)


def _values(cohort: Cohort, ways: Tensor) -> Tensor:
    region, width = _region(cohort), cohort.shape[0]
    columns = ways % width
    clean, end = region.clean.gather(1, columns), torch.cat([region.low, region.high], 1).gather(1, ways)
    kind, place = cohort.random.uniform(2, ways.shape[1]).double().unbind(1)
    share = torch.where(kind < _TO_THE_END, 1, torch.where(kind < _EVENLY, place, _SHORTEST**place))
    length = share * (end - clean).abs()
    whole = torch.tensor(region.room.whole).gather(1, columns)
    return clean + (end - clean).sign() * torch.where(whole, length.ceil(), length)


def _trials(cohort: Cohort, brood: int) -> tuple[Tensor, Tensor]:
    """Allowed rows near the best, and the way that each was mainly moved in."""
    s, region, width = cohort.state, _region(cohort), cohort.shape[0]
    count, cap = math.ceil(_SPARES * brood) + 1, region.constraints.max_changed or width
    clean, points = region.clean[:, None], s.point[:, None].repeat(1, count, 1)
    retune, drop, second, push = cohort.random.uniform(4, count).unbind(1)
    worth, pliancy = cohort.random.uniform(2, count, width).double().unbind(1)

    units = torch.from_numpy(region.constraints.units(width))
    changed = (points != clean) & (units >= 0)
    has_changes, picked = changed.any(2), (worth - 2.0 * ~changed).argmax(2)
    dropped = (units == units[(worth + 2.0 * ~changed).argmin(2), None]) & (drop < _DROP)[..., None]
    points = torch.where(dropped, clean, points)
    side = (s.point > region.clean).gather(1, picked)
    main = torch.where((retune < _RETUNE) & has_changes, picked + width * side, _drawn_ways(cohort, count))

    fresh = s.fresh[:, None].expand(-1, count)
    extra = [(second < _SECOND) | fresh, *[fresh] * min(cap - 2, 6)] if cap > 1 else []
    for rank, moving in enumerate([*extra, torch.ones_like(fresh)], 1):
        ways = main if rank > len(extra) else _drawn_ways(cohort, count)
        columns = (ways % width)[..., None]
        values = torch.where(moving[..., None], _values(cohort, ways)[..., None], points.gather(2, columns))
        points.scatter_(2, columns, values)
        worth = worth.scatter_add(2, columns, rank * moving[..., None].double())
    _keep_best_members_(region, points, worth)
    points[:, 0] = torch.where(s.fresh[:, None], points[:, 0], s.joined)
    worth[:, 0] = s.joined_worth

    gives_way = (points != clean) == (push < 0.5)[..., None]  # the changed columns, or else the others
    points = region.allowed_near(points, worth, (pliancy + gives_way) / 2)
    stale = (points == s.point[:, None]).all(2) | (points == clean).all(2)
    asked = stale.byte().argsort(dim=1, stable=True)[:, :brood]
    main[:, 0] = -1
    return points.gather(1, asked[..., None].expand(-1, -1, width)), main.gather(1, asked)


def _learn(cohort: Cohort, reply: Reply, moves: Tensor) -> None:
    """Ties are taken too, to cross plateaus."""
    s, clean = cohort.state, cohort.region.clean
    gains = reply.margin.double() - s.margin[:, None]
    tried = (moves[..., None] == torch.arange(s.promise.shape[1])) & reply.valid[..., None]
    gained = torch.where(tried, gains.clamp(min=0)[..., None], 0).amax(1)
    s.promise = torch.where(tried.any(1), torch.maximum(gained, _MEMORY * s.promise.nan_to_num(0)), s.promise)

    moved = (reply.points != s.point[:, None]) & (reply.points != clean[:, None])
    credit, donor = torch.where(moved, gains[..., None], 0).max(1)
    gain, best = gains.max(1)
    taken = (gain >= 0) | (s.fresh & reply.valid.any(1))
    s.point = torch.where(taken[:, None], reply.points[torch.arange(len(best)), best], s.point)
    s.margin = torch.where(taken, reply.margin.amax(1).double(), s.margin)
    s.stalled = torch.where(gain > 0.01 * s.margin.abs(), 0, s.stalled + moves.shape[1])

    down, up = s.promise.nan_to_num(0).chunk(2, 1)
    promise = torch.where(s.point > clean, up, down)
    s.joined = torch.where(credit > 0, reply.points.gather(1, donor[:, None])[:, 0], s.point)
    s.joined_worth = torch.where(credit > 0, credit, promise)
    _keep_best_members_(_region(cohort), s.joined, s.joined_worth)
