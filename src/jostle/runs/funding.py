"""Work out what a call can cost before it sends a query, and share a cap out over its norms and inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from jostle.errors import InputError, whole_number
from jostle.models.adapters.served.address import is_address
from jostle.models.adapters.served.endpoint import Endpoint
from jostle.models.card import unwrapped
from jostle.models.ledger import Ledger
from jostle.problem.problem import Problem
from jostle.problem.trials import CleanSample, TrialTally
from jostle.runs.cost import Cost, announce, has_listener, telling
from jostle.sizes import shard_starts

_KEPT_FOR_RETRIES = 0.03  # This share of a served model's cap is kept for retries.
_FIRST_CONTACT = 4  # One row is sent to a KServe server so many times at most, to find how it gives its outputs.


@dataclass(frozen=True)
class Demand:
    """A demand says what a run under one threat would like to spend."""

    problem: Problem
    budget: int  # Each input may have so many queries.
    beyond_budget: int = 0  # The run may spend so many rows besides, in all.
    for_resuming: int = 0  # Checking a stored run may take so many rows.


@dataclass(frozen=True)
class Funds:
    """Funds are what a run under one threat may spend. Under a cap, their ledger holds the trials already."""

    problem: Problem
    budget: int
    ledger: Ledger
    most_queries: int  # This is for the whole call.


@dataclass(frozen=True)
class _Quote:
    """A quote is a demand, with the most rows that trials take to build it, and its part of the cap."""

    demand: Demand
    trial_rows: int
    cap: int | None

    @property
    def endpoint(self) -> Endpoint | None:
        model = unwrapped(self.demand.problem.model)
        return model if isinstance(model, Endpoint) else None

    @property
    def least(self) -> int:
        """It takes so many rows to ask about each input once."""
        return self._overhead + self._rows_in_a_pass

    def budget(self, requests_for_a_row: int = 1) -> int:
        """Return each input's budget. It does not depend on a stored run, so that the same call can resume one."""
        if self.cap is None or not self._rows_in_a_pass:
            return self.demand.budget
        usable = self.cap if self.endpoint is None else int(self.cap * (1 - _KEPT_FOR_RETRIES))
        share = (usable // requests_for_a_row - self._overhead) // self._rows_in_a_pass
        return max(1, min(self.demand.budget, share))

    @property
    def most_requests(self) -> int:
        """A request holds at least one row, and a search that has one input left sends no more than that."""
        return self._most_queries if self.cap is None else self.cap

    @property
    def most_rows(self) -> int:
        if self.cap is None:
            return self._most_queries * self._fixed_rows
        # Retries may use up all of a served model's cap.
        return min(self.cap, self._most_queries) if self.endpoint is None else self.cap

    @property
    def _most_queries(self) -> int:
        demand = self.demand
        searches = self.budget() * demand.problem.source.count
        return self.trial_rows + searches + demand.beyond_budget + demand.for_resuming

    @property
    def _fixed_rows(self) -> int:
        return 1 if self.endpoint is None else self.endpoint.fixed_rows

    @property
    def _overhead(self) -> int:
        first_contact = _FIRST_CONTACT if self.endpoint is not None and self.endpoint.negotiates else 0
        return self.trial_rows + self.demand.beyond_budget + first_contact * self._fixed_rows

    @property
    def _rows_in_a_pass(self) -> int:
        """One query about each input sends so many rows. Each shard's last request is filled up to a fixed batch."""
        source = self.demand.problem.source
        if self._fixed_rows == 1 or not source.count:
            return source.count
        shards = (
            len(shard_starts(self.demand.problem.model, source.count, source.read(0, 1).numel(), torch.device("cpu")))
            - 1
        )
        return source.count + shards * (self._fixed_rows - 1)


def fund(builders: Sequence[Callable[[], Demand]], model: Any, max_queries: int | None) -> list[Funds]:
    """Build the run in each norm, and announce the cost of them all. Each gets an equal part of `max_queries`.

    Building may try the model on some inputs. Where the cost matters, it is therefore rehearsed without trials first.
    """
    max_queries = None if max_queries is None else whole_number("max_queries", max_queries, 1)
    cap = None if max_queries is None else max_queries // len(builders)
    is_served = isinstance(model, Endpoint) or (isinstance(model, str | Path) and is_address(str(model)))
    rehearses = cap is not None or is_served or has_listener()
    quotes = [_quote(build, cap, TrialTally(is_rehearsal=rehearses)) for build in builders]
    _require_clean_pass(quotes, max_queries)
    cost = Cost(
        most_queries=sum(quote.most_rows for quote in quotes),
        most_requests=None if quotes[0].endpoint is None else sum(quote.most_requests for quote in quotes),
        inputs=quotes[0].demand.problem.source.count,
        budget=sum(quote.budget() for quote in quotes),
        max_queries=max_queries,
    )
    announce(cost)
    funds = []
    for build, quote in zip(builders, quotes):
        ledger = Ledger(cap)
        with ledger.in_force():
            built = replace(quote, demand=build()) if rehearses and quote.trial_rows else quote
            budget = built.budget(_requests_for_a_row(built))
        funds.append(Funds(_with_note(built.demand, budget, max_queries), budget, ledger, cost.most_queries))
    return funds


def _quote(build: Callable[[], Demand], cap: int | None, tally: TrialTally) -> _Quote:
    with tally.counting(), telling(None):  # A model's file may itself call jostle as it loads.
        demand = build()
    return _Quote(demand, tally.most_rows, cap)


def _require_clean_pass(quotes: list[_Quote], max_queries: int | None) -> None:
    least = max(quote.least for quote in quotes) * len(quotes)
    if max_queries is not None and max_queries < least:
        inputs = quotes[0].demand.problem.source.count
        raise InputError(
            f"max_queries is {max_queries:,}, and it may take {least:,} just to check the {inputs:,} clean inputs. "
            "Nothing was sent. Raise the cap, or take fewer inputs (--limit): a search needs hundreds for each."
        )


def _requests_for_a_row(quote: _Quote) -> int:
    """Some servers give one output at a time, and only a first reply shows that. It matters under a cap."""
    endpoint, problem = quote.endpoint, quote.demand.problem
    if quote.cap is None or endpoint is None or not endpoint.negotiates or not problem.source.count:
        return 1
    CleanSample.of(problem.source, None, most=1).answers(problem.model, problem.options)
    return endpoint.requests_for_a_row


def _with_note(demand: Demand, budget: int, max_queries: int | None) -> Problem:
    if budget == demand.budget:
        return demand.problem
    note = (
        f"The cap of {max_queries:,} queries lowered each input's budget from {demand.budget:,} to {budget:,}. "
        "For a larger budget, raise --max-queries or take fewer inputs with --limit."
    )
    return replace(demand.problem, notes=[*demand.problem.notes, note])
