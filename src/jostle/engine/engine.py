"""Drive attack generators: fill batches from several cohorts, hold inputs to their budget, retire the finished."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Method, Probe, Reply, Search
from jostle.engine.judge import DRAWS, Judge, rounding_noise
from jostle.engine.nearest import NearestKeeper
from jostle.engine.outcomes import Outcomes
from jostle.engine.request import Request, Roster
from jostle.models.gradients.source import Gradients, GradientSource, Loss
from jostle.models.gradients.surrogates import Surrogates
from jostle.sizes import sizes_for
from jostle.streams import Streams
from jostle.threats import Region

UNLIMITED = 2**62
_PATIENCE = 32  # further queries to deepen a success that is within rounding of the boundary
_OUTSIDE_ATTACKS = 2  # queries: the clean check and the final one


@dataclass(frozen=True)
class Task:
    """One attack on some inputs."""

    method: Method
    rows: Tensor  # of the outcomes, sorted. One may be listed several times, for searches that stop together
    finder: str  # gets the credit
    streams: str  # names the random draws
    gradient: GradientSource
    allowance: int = UNLIMITED  # further queries for each input
    eot_samples: int = 1  # calls that each score and gradient is averaged over
    early_stop: bool = True
    record: Outcomes | None = None  # the attack goes by this record of the borrowed scores, and not by the model's
    records: bool = True  # whether it adds to that record
    around: Callable[[Tensor], Region] | None = None  # of some rows, in place of the threat's own regions
    keeps: bool = True  # a task that only measures has no results
    near_enough: Tensor | None = None  # with no radius: for each row of the outcomes, a distance at which to stop
    state: Mapping[str, Tensor] = field(default_factory=dict)  # for the attack, with an entry for each listing


def run_task(task: Task, judge: Judge, surrogates: Surrogates, seed: int, budget: int) -> None:
    """`budget` is the most queries that an input may have had by the end."""
    engine = _Engine(task, judge, surrogates, seed, budget)
    engine.run()
    if task.method.then is not None:
        rows, left = engine.unfinished()
        allowance = int(left.max()) if len(rows) else 0
        streams = f"{task.streams}, then"
        sequel = replace(task, method=task.method.then, rows=rows, streams=streams, allowance=allowance, state={})
        run_task(sequel, judge, surrogates, seed, budget)


class _Engine:
    def __init__(self, task: Task, judge: Judge, surrogates: Surrogates, seed: int, budget: int) -> None:
        self._task, self._judge, self._surrogates, self._seed, self._budget = task, judge, surrogates, seed, budget
        self._meter, self._outcomes = judge.meter, judge.meter.outcomes
        self._limit = (self._outcomes.queries + min(task.allowance, budget)).clamp(max=budget)
        self._rows = task.rows.unique()
        self._nearest = None if task.near_enough is None else NearestKeeper(judge, task.finder, budget)

    def run(self) -> None:
        task, outcomes = self._task, self._outcomes
        waiting, requests = self._cohorts(), deque[Request]()
        while True:
            while sum(len(request.asked) * request.count for request in requests) < self._meter.oracle.batch_size:
                if (cohort := next(waiting, None)) is None:
                    break
                requests.extend(self._advance(cohort, task.method.search(cohort), None, None))
            if not requests:
                break
            for reply in self._answer(list(requests)):
                request = requests.popleft()
                requests.extend(self._advance(request.cohort, request.search, reply, request.roster))
        rows = self._rows
        if self._nearest is not None:
            self._nearest.settle()
        elif task.keeps:
            self._verify(rows[(outcomes.margin[rows] > 0) & ~outcomes.fooled[rows]])

    def unfinished(self) -> tuple[Tensor, Tensor]:
        """The rows that the attack gave up on with queries to spare, and how many."""
        rows = self._rows
        left = (self._limit - self._outcomes.queries)[rows]
        return rows[(left > _PATIENCE) & ~self._succeeded(rows)], left

    def _succeeded(self, rows: Tensor) -> Tensor:
        near_enough, outcomes = self._task.near_enough, self._outcomes
        return outcomes.fooled[rows] if near_enough is None else outcomes.distance[rows] <= near_enough[rows]

    def _verify(self, rows: Tensor) -> None:
        self._judge.verify(rows, self._task.finder, self._budget)

    def _cohorts(self) -> Iterator[Cohort]:
        """Cohorts depend on the inputs alone, never on the batch size."""
        method, rows = self._task.method, self._task.rows
        values = self._judge.x.shape[1:].numel()
        fitting = int(sizes_for(rows.device).cohort_values / (values * method.footprint(values)))
        size = min(max(1, fitting), method.most_inputs)
        lanes = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
        start = 0
        while start < len(rows):
            last = rows[min(start + size, len(rows)) - 1]
            stop = int(torch.searchsorted(rows, last, right=True))  # an input's listings stay together
            yield self._cohort(slice(start, stop), lanes[start:stop])
            start = stop

    def _cohort(self, span: slice, lanes: Tensor) -> Cohort:
        task, outcomes, judge = self._task, self._outcomes, self._judge
        rows = task.rows[span]
        index = outcomes.index[rows]
        cohort = Cohort(
            region=task.around(rows) if task.around else judge.threat.around(judge.x[rows], index),
            labels=outcomes.labels[rows],
            aim=self._meter.goal.aim,
            random=Streams(self._seed, task.streams, index, lanes),
            rows=rows,
            index=index,
            budget=min(task.allowance, self._budget - _OUTSIDE_ATTACKS) // task.eot_samples,
        )
        vars(cohort.state).update({name: values[span] for name, values in task.state.items()})
        cohort.state.clean_scores = (task.record or outcomes).clean_scores[rows]
        model = self._meter.oracle.state
        # Attacks aim for twice this margin. The measured rounding is generous already, so only half of it counts.
        cohort.state.rounding = rounding_noise(model, cohort.state.clean_scores) - model.rounding / 2
        cohort.minimising = task.near_enough is not None and task.method.minimises
        cohort.guide = self._guide if self._surrogates.models else None
        cohort.best_points = (task.record or outcomes).best
        cohort.give_up((cohort.region.low == cohort.region.high).flatten(1).all(1))
        return cohort

    def _guide(self, rows: Tensor, points: Tensor, loss: Loss) -> Tensor:
        return self._surrogates.mean(points, self._meter.objective(rows, loss)).gradient

    def _advance(self, cohort: Cohort, search: Search, reply: Reply | None, roster: Roster | None) -> list[Request]:
        """The cohort's next request, or none when it has finished. `roster` is that of its last."""
        cohort.noisy = self._meter.oracle.state.random
        try:
            yielded = next(search) if reply is None else search.send(reply)
        except StopIteration:
            return []
        cohort.require_fitting(yielded)
        cost = self._task.eot_samples * (yielded.points.shape[1] if isinstance(yielded, Probe) else 1)
        steady = roster is not None and roster.live is cohort.live and yielded.only is None and self._nearest is None
        if roster is not None and steady and roster.spare >= cost:
            roster.spare -= cost
        else:
            roster = self._roster(cohort, yielded.only, cost, lasting=steady)
        if not cohort.live_count:
            search.close()
            return []
        region = cohort.region
        if isinstance(yielded, Candidate):
            points = region.project(yielded.points)
        else:
            points = region.limit_probes_(yielded.points)
        return [Request(cohort, search, yielded, points, roster, self._judge.x.shape[1:])]

    def _roster(self, cohort: Cohort, only: Tensor | None, cost: int, lasting: bool) -> Roster:
        """Retires those that are fooled, or that could not pay for this request and then for a verification."""
        queries, rows = self._outcomes.queries, cohort.rows
        wanted = cohort.live if only is None else cohort.live & only
        listings = torch.zeros_like(queries).index_add_(0, rows, wanted.long())[rows]
        left = (self._limit.clamp(max=self._budget - self._judge.cost) - queries)[rows] - cost * listings
        cohort.give_up((left < 0) | self._succeeded(rows) if self._task.early_stop else left < 0)
        asked = (wanted & cohort.live).nonzero()[:, 0]
        cohort.live_count = len(asked) if only is None else int(cohort.live.sum())
        roster = Roster(cohort.live, asked, rows[asked])
        if lasting and len(asked):  # less the draws that a model will need if it turns out to be random
            roster.spare = int((left[asked] // listings[asked]).min()) - DRAWS
        return roster

    def _answer(self, requests: list[Request]) -> list[Reply]:
        """Requests without a gradient share batches."""
        scores = iter(self._scores([request for request in requests if request.loss is None]))
        replies = []
        for request in requests:
            found = None if request.loss is None else self._gradient(request)
            replies.append(self._record(request, next(scores) if found is None else found.scores, found))
        return replies

    def _scores(self, requests: list[Request]) -> tuple[Tensor, ...]:
        counts = [len(request.model_rows) for request in requests]
        if not sum(counts):
            return (self._outcomes.clean_scores[:0],) * len(requests)
        points = _joined([request.model_rows for request in requests]).to(self._judge.threat.dtype)
        owners = _joined([_repeated(request.rows, request.count) for request in requests])
        samples = self._task.eot_samples
        scores = self._meter.scores(_repeated(owners, samples), _repeated(points, samples))
        scores = _averaged(scores, samples)
        return (scores,) if len(counts) == 1 else tuple(scores.split(counts))

    def _gradient(self, request: Request) -> Gradients:
        loss, points, samples = request.loss, request.model_rows, self._task.eot_samples
        assert loss is not None
        if not len(points):
            nothing = self._outcomes.clean_scores[:0]
            return Gradients(nothing, points.new_empty(0), points, nothing)
        asked = _repeated(request.asked, samples)
        found = self._meter.gradients(
            self._task.gradient,
            _repeated(request.rows, samples),
            _repeated(points, samples),
            lambda scores, positions: loss(scores, asked[positions]),
            request.yielded.softness,
        )
        found = Gradients(*(_averaged(part, samples) for part in found))
        if self._task.record is not None and self._task.records and isinstance(request.yielded, Candidate):
            margins = self._meter.margins(request.rows, found.guide).nan_to_num(-math.inf)
            self._keep_better(self._task.record, request, margins, found.guide)
        return found

    def _record(self, request: Request, scores: Tensor, found: Gradients | None) -> Reply:
        rows = request.rows
        if isinstance(request.yielded, Probe):
            scores = scores.view(len(rows), request.count, scores.shape[-1])
        margins = self._meter.margins(rows, scores)
        valid = margins == margins  # not NaN
        margins = margins.nan_to_num(-math.inf)
        if self._nearest is not None:
            owners, every = _repeated(rows, request.count), scores.flatten(0, -2)
            margins = self._nearest.consider(owners, request.model_rows, margins.flatten(), every).view_as(margins)
            if request.loss is None and not self._meter.oracle.state.random:
                # A search that closes in on the boundary is to stop where its examples still hold in any batch.
                margins = margins - self._meter.oracle.state.rounding
        elif isinstance(request.yielded, Candidate) and self._task.keeps:
            improved = self._keep_better(self._outcomes, request, margins, scores)
            if self._task.early_stop and len(fooled := (improved & (margins > 0)).nonzero()[:, 0]):
                request.roster.spare = 0
                self._settle(rows[fooled], self._judge.is_clear(margins[fooled], scores[fooled]))
        nothing = scores.new_empty(0)
        return Reply(
            points=request.points,
            scores=request.for_cohort(scores.nan_to_num(0), 0),
            margin=request.for_cohort(margins, -math.inf),
            valid=request.for_cohort(valid, False),
            loss=nothing if found is None else request.for_cohort(found.loss.nan_to_num(0), 0),
            gradient=nothing if found is None else request.for_cohort(found.gradient, 0).view_as(request.points),
            guide=nothing if found is None else request.for_cohort(found.guide.nan_to_num(0), 0),
        )

    def _keep_better(self, record: Outcomes, request: Request, margins: Tensor, scores: Tensor) -> Tensor:
        distinct = len(self._rows) == len(self._task.rows)
        return record.keep_better(request.rows, request.model_rows, margins, scores, distinct)

    def _settle(self, rows: Tensor, clear: Tensor) -> None:
        """Verify the clear successes now. The thin ones get a little longer, and are verified when the run ends."""
        thin = rows[~clear]
        self._limit[thin] = torch.minimum(self._limit[thin], self._outcomes.queries[thin] + _PATIENCE)
        self._verify(rows[clear])


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _repeated(values: Tensor, times: int) -> Tensor:
    return values if times == 1 else values.repeat_interleave(times, 0)


def _averaged(values: Tensor, samples: int) -> Tensor:
    return values if samples == 1 else values.view(-1, samples, *values.shape[1:]).mean(1)
