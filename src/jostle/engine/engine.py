"""Drive attack generators: fill batches from several cohorts, hold inputs to their budget, retire the finished."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Method, Probe, Reply, Search
from jostle.engine.judge import Judge
from jostle.engine.keepers import PATIENCE, Keeper, MarginKeeper, SuccessKeeper, Terms
from jostle.engine.outcomes import Outcomes
from jostle.engine.request import ActiveRows, Request
from jostle.engine.rounding import rounding_noise
from jostle.engine.verifiers import DRAWS
from jostle.models.gradients.source import Gradients, GradientSource, Loss
from jostle.models.gradients.surrogates import Surrogates
from jostle.sizes import sizes_for
from jostle.spaces import Ball
from jostle.streams import Streams

UNLIMITED = 2**62
_OUTSIDE_ATTACKS = 2  # The clean check and the final one take a query each.


@dataclass(frozen=True)
class Task:
    """A task is one attack on some inputs."""

    method: Method
    # These rows of the outcomes are sorted. One may be listed several times, for searches that stop together.
    rows: Tensor
    attack_name: str  # This name gets the credit.
    streams: str  # This names the random draws.
    gradient: GradientSource
    allowance: int = UNLIMITED  # Each input may have so many further queries.
    eot_samples: int = 1  # Each score and gradient is averaged over so many calls.
    early_stop: bool = True
    record: Outcomes | None = None  # If given, the attack goes by this record of borrowed scores, and not the model's.
    adds_to_record: bool = True
    around: Callable[[Tensor], Ball] | None = None  # If given, it returns the space to search for some rows.
    keeper: Callable[[Terms], Keeper] = MarginKeeper
    state: Mapping[str, Tensor] = field(default_factory=dict)  # The attack starts with these, a row for each listing.


def run_task(task: Task, judge: Judge, surrogates: Surrogates, seed: int, budget: int) -> None:
    """Run an attack. `budget` is the most queries that an input may have had by the end."""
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
        self._rows, self._nothing = task.rows.unique(), self._outcomes.clean_scores.new_empty(0)
        self._keeper = self._new_keeper()

    def _new_keeper(self) -> Keeper:
        task = self._task
        kind = SuccessKeeper if task.keeper is MarginKeeper and task.method.only_successes else task.keeper
        return kind(Terms(self._judge, task.attack_name, task.rows, self._budget, self._limit, task.early_stop))

    def run(self) -> None:
        self._search()
        if len(rows := self._keeper.to_search_again()):
            task, again = self._task, torch.isin(self._task.rows, rows)
            method = replace(task.method, only_successes=False)
            state = {name: values[again] for name, values in task.state.items()}
            self._task = replace(task, method=method, rows=task.rows[again], state=state)
            self._keeper = self._new_keeper()
            self._search()

    def _search(self) -> None:
        task = self._task
        waiting, requests = self._cohorts(), deque[Request]()
        while True:
            while sum(request.size for request in requests) < self._meter.oracle.batch_size:
                if (cohort := next(waiting, None)) is None:
                    break
                requests.extend(self._advance(cohort, task.method.search(cohort), None, None))
            if not requests:
                break
            for reply in self._answer(list(requests)):
                request = requests.popleft()
                requests.extend(self._advance(request.cohort, request.search, reply, request.active))
        self._keeper.settle()

    def unfinished(self) -> tuple[Tensor, Tensor]:
        """Return the rows that the attack gave up on with queries to spare, and how many queries each has left."""
        rows = self._rows
        left = (self._limit - self._outcomes.queries)[rows]
        return rows[(left > PATIENCE) & ~self._keeper.succeeded(rows)], left

    def _cohorts(self) -> Iterator[Cohort]:
        """Cohorts depend on the inputs alone, never on the batch size."""
        method, rows = self._task.method, self._task.rows
        values = self._judge.clean.shape[1:].numel()
        fitting = int(sizes_for(rows.device).cohort_values / (values * method.footprint(values)))
        size = min(max(1, fitting), method.most_inputs)
        lanes = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
        start = 0
        while start < len(rows):
            last = rows[min(start + size, len(rows)) - 1]
            stop = int(torch.searchsorted(rows, last, right=True))  # An input's listings stay together.
            yield self._cohort(slice(start, stop), lanes[start:stop])
            start = stop

    def _cohort(self, span: slice, lanes: Tensor) -> Cohort:
        task, outcomes, judge = self._task, self._outcomes, self._judge
        rows = task.rows[span]
        index = outcomes.index[rows]
        cohort = Cohort(
            region=task.around(rows) if task.around else judge.space(rows),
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
        cohort.minimising = self._keeper.seeks_nearest and task.method.finds_nearest
        cohort.guide = self._guide if self._surrogates.models else None
        cohort.best_points = (task.record or outcomes).best
        cohort.give_up((cohort.region.low == cohort.region.high).flatten(1).all(1))
        return cohort

    def _guide(self, rows: Tensor, points: Tensor, loss: Loss) -> Tensor:
        return self._surrogates.mean(points, self._meter.loss_request(rows, loss)).gradient

    def _advance(self, cohort: Cohort, search: Search, reply: Reply | None, active: ActiveRows | None) -> list[Request]:
        """Return the cohort's next request, or none when it has finished. `active` is that of its last request."""
        cohort.noisy = self._meter.oracle.state.random
        try:
            yielded = next(search) if reply is None else search.send(reply)
        except StopIteration:
            return []
        cohort.require_fitting(yielded)
        cost = self._task.eot_samples * (yielded.points.shape[1] if isinstance(yielded, Probe) else 1)
        steady = (
            active is not None
            and active.live is cohort.live
            and yielded.only is None
            and not self._keeper.seeks_nearest
        )
        if active is not None and steady and active.spare >= cost:
            active.spare -= cost
        else:
            active = self._active_rows(cohort, yielded.only, cost, lasting=steady)
        if not cohort.live_count:
            search.close()
            return []
        region = cohort.region
        if isinstance(yielded, Candidate):
            points = region.project(yielded.points)
        else:
            points = region.limit_probes_(yielded.points)
        return [Request(cohort, search, yielded, points, active, self._judge.clean.shape[1:])]

    def _active_rows(self, cohort: Cohort, only: Tensor | None, cost: int, lasting: bool) -> ActiveRows:
        """Retire the inputs that have succeeded, or that could not pay for this request and then for a verification."""
        queries, rows = self._outcomes.queries, cohort.rows
        wanted = cohort.live if only is None else cohort.live & only
        listings = torch.zeros_like(queries).index_add_(0, rows, wanted.long()).index_select(0, rows)
        unspent = self._limit.clamp(max=self._budget - self._judge.verifier.cost).sub_(queries)
        left = unspent.index_select(0, rows).sub_(listings, alpha=cost)
        cohort.give_up((left < 0) | self._keeper.succeeded(rows) if self._task.early_stop else left < 0)
        asked = (wanted & cohort.live).nonzero()[:, 0]
        cohort.live_count = len(asked) if only is None else int(cohort.live.sum())
        active = ActiveRows(cohort.live, asked, rows.index_select(0, asked))
        if lasting and len(asked):  # Some draws are held back, in case the model turns out to be random.
            active.spare = int((left.index_select(0, asked) // listings.index_select(0, asked)).min()) - DRAWS
        return active

    def _answer(self, requests: list[Request]) -> list[Reply]:
        """Ask the model. Requests without a gradient share batches."""
        scores = iter(self._scores([request for request in requests if request.loss is None]))
        replies = []
        for request in requests:
            found = None if request.loss is None else self._gradient(request)
            replies.append(self._record(request, next(scores) if found is None else found.scores, found))
        return replies

    def _scores(self, requests: list[Request]) -> tuple[Tensor, ...]:
        counts = [request.size for request in requests]
        if not sum(counts):
            return (self._outcomes.clean_scores[:0],) * len(requests)
        points = _joined([request.model_rows for request in requests]).to(self._judge.clean.dtype)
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
            lambda scores, positions: loss(scores, asked.index_select(0, positions)),
            request.yielded.softness,
        )
        found = Gradients(*(_averaged(part, samples) for part in found))
        if self._task.record is not None and self._task.adds_to_record and isinstance(request.yielded, Candidate):
            margins = self._meter.margins(request.rows, found.guide).nan_to_num(-math.inf)
            distinct = len(self._rows) == len(self._task.rows)
            self._task.record.keep_better(request.rows, request.model_rows, margins, found.guide, distinct)
        return found

    def _record(self, request: Request, scores: Tensor, found: Gradients | None) -> Reply:
        rows = request.rows
        if isinstance(request.yielded, Probe):
            scores = scores.view(len(rows), request.count, scores.shape[-1])
        margins = self._meter.margins(rows, scores)
        valid = margins == margins  # This is false for NaN, in one operation.
        margins = self._keeper.consider(request, margins.nan_to_num(-math.inf), scores)
        nothing = self._nothing
        return Reply(
            points=request.points,
            scores=request.for_cohort(scores.nan_to_num(0), 0),
            margin=request.for_cohort(margins, -math.inf),
            valid=request.for_cohort(valid, False),
            loss=nothing if found is None else request.for_cohort(found.loss.nan_to_num(0), 0),
            gradient=nothing if found is None else request.for_cohort(found.gradient, 0).view_as(request.points),
            guide=nothing if found is None else request.for_cohort(found.guide.nan_to_num(0), 0),
        )


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _repeated(values: Tensor, times: int) -> Tensor:
    return values if times == 1 else values.repeat_interleave(times, 0)


def _averaged(values: Tensor, samples: int) -> Tensor:
    return values if samples == 1 else values.view(-1, samples, *values.shape[1:]).mean(1)
