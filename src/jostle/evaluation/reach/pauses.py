"""Pause a search now and then to measure its inputs, and stop those that are far out of reach.

The search is not started again after a pause, so it keeps all that it has learnt.
"""

from collections.abc import Generator
from dataclasses import replace

from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Method, Probe, Reply, Search
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.reach.gauges import Gauge
from jostle.evaluation.schedule import Pause

_PAUSES_SHARE = 1 / 6  # The probes of all pauses together may take so much of a search's queries.
_NEARLY_ALL = 0.7  # An input that has had this share of its queries stops together with the first to have had all.


def search_within_reach(
    context: StageContext, gauge: Gauge, method: Method, rows: Tensor, allowance: int, pauses: tuple[Pause, ...]
) -> Tensor:
    """Run an attack, and measure the inputs that outlast it. Return the rows that it broke.

    The probes are paid for out of `allowance`.
    """
    affordable = max(0, int(_PAUSES_SHARE * allowance / gauge.cost))

    def search(cohort: Cohort) -> Search:
        running = _Running(context, gauge, cohort, method.search(cohort))
        for pause in pauses[:affordable]:
            yield from running.until(max(gauge.cost // 2, int(pause.after * allowance)))
            estimate = yield from gauge.measure(cohort)
            is_far = estimate.distance > pause.far_beyond
            cohort.give_up(is_far & estimate.is_linear if pause.spares_curved else is_far)
        # Inputs spend at different paces. When the fastest has to stop, those with much left go on.
        most = allowance - gauge.reserve
        while cohort.live.any():
            yield from running.until(most)
            is_done = (running.spent() + gauge.cost > _NEARLY_ALL * most) | running.must_stop()
            yield from gauge.measure(cohort)
            cohort.give_up(is_done)

    return launch.attack(context, gauge.family, replace(method, search=search), rows, allowance)


class _Running:
    """An attack on one cohort, which can be left waiting for its reply."""

    def __init__(self, context: StageContext, gauge: Gauge, cohort: Cohort, search: Search) -> None:
        self._outcomes, self._gauge, self._cohort, self._search = context.outcomes, gauge, cohort, search
        self._queries_before = context.outcomes.queries.clone()
        self._request = next(search, None)

    def until(self, queries: int) -> Generator[Candidate | Probe, Reply, None]:
        """Pass on the attack's requests, for as long as no input then has had more than so many queries."""
        left = 0
        while self._request is not None:
            cost = self._request.points.shape[1] if isinstance(self._request, Probe) else 1
            if cost > left:  # Reading the count makes the host wait for the device, so it is seldom done.
                left = queries - int(self.spent().max())
            if cost > left:
                return
            left -= cost
            reply = yield self._request
            self._gauge.see(self._cohort, reply)
            try:
                self._request = self._search.send(reply)
            except StopIteration:
                self._request = None

    def spent(self) -> Tensor:
        """Return the queries that each live input has had in this search."""
        return (self._outcomes.queries - self._queries_before)[self._cohort.rows] * self._cohort.live

    def must_stop(self) -> Tensor:
        """Return the inputs that held the attack up, or all of them if it has ended."""
        spent = self.spent()
        return (spent == spent.max()) | (self._request is None)
