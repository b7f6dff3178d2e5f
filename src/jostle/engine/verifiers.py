"""Decide whether a point that fooled the model once is a success that holds."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from jostle.engine.meter import QueryMeter

DRAWS = 16  # A random model's success is verified on so many calls.
_FIRST_DRAWS = 3  # Most lucky points fail in these, which spares the rest.
_THIN_MARGIN = 1e-3  # Emulated TF32 moved single margins by a sixth to a half of this share of the scores' size.
_OTHER_BATCH_SIZES = (1, 2)  # Libraries have kernels of their own for a single row.


@dataclass(frozen=True)
class MajorityRule:
    """This says how a random model is judged."""

    needed: int  # A search stops when so many of `DRAWS` calls are fooled.
    final_draws: int  # The expected accuracy at each input's last point is measured on so many calls.


SINGLE_ATTACK = MajorityRule(needed=12, final_draws=0)
EVALUATION = MajorityRule(needed=DRAWS, final_draws=64)  # Stopping at "mostly wrong" would overstate the accuracy.


class Verifier(ABC):
    """In every method, `rows` are those of the outcomes, and `budget` is the most queries that an input may have."""

    recount_draws: ClassVar[int]  # A stored example is checked on so many calls.

    def __init__(self, meter: QueryMeter) -> None:
        self._meter, self._outcomes, self._model = meter, meter.outcomes, meter.oracle.state

    @property
    @abstractmethod
    def cost(self) -> int:
        """So many queries must be kept for verifying one success."""

    @property
    def fragile_margin(self) -> float:
        """A success by less than this margin may not hold in another batch."""
        return 0.0

    @property
    def final_draws(self) -> int:
        """So many calls measure the accuracy at each input's last point."""
        return 0

    @abstractmethod
    def confirm(self, rows: Tensor, budget: int) -> Tensor:
        """Return which of the best points hold. Their margins come from one fresh call, and may be lowered."""

    @abstractmethod
    def screen(self, rows: Tensor, points: Tensor, margins: Tensor, budget: int) -> Tensor:
        """Return the margins of points that have just fooled the model, at 0 or less where that was only luck."""

    @abstractmethod
    def recheck(self, rows: Tensor, budget: int) -> Tensor:
        """Return which of the best points hold, given that each has passed `screen`."""

    @abstractmethod
    def wavering(self, radius: int) -> Tensor:
        """Return the inputs that count as not robust, although no example of theirs holds."""


class Once(Verifier):
    """For a model that repeats itself, one fresh call decides. A thin success is also tried in other batches."""

    recount_draws = 1

    def __init__(self, meter: QueryMeter, hides_margins: Callable[[], bool] = lambda: False) -> None:
        super().__init__(meter)
        self._hides_margins = hides_margins

    @property
    def cost(self) -> int:
        return 1 + sum(_OTHER_BATCH_SIZES) if self._model.batch_rounding else 1

    @property
    def fragile_margin(self) -> float:
        return self._model.rounding

    def confirm(self, rows: Tensor, budget: int) -> Tensor:
        outcomes = self._outcomes
        for size in _OTHER_BATCH_SIZES:
            affordable = outcomes.queries[rows] + size <= budget
            for row in rows[self._could_be_undone(outcomes.margin[rows]) & affordable]:
                copies = row.repeat(size)
                margins = self._meter.fresh_margins(copies, outcomes.best[copies], 1)
                outcomes.margin[row] = torch.minimum(outcomes.margin[row], margins.min())
        return outcomes.margin[rows] > 0

    def _could_be_undone(self, margins: Tensor) -> Tensor:
        if self._hides_margins():
            return margins > 0
        unmeasured = 0 if self._model.batches_compared else _THIN_MARGIN * self._model.score_size
        return (margins > 0) & (margins <= max(2 * self._model.rounding, unmeasured))

    def screen(self, rows: Tensor, points: Tensor, margins: Tensor, budget: int) -> Tensor:
        return margins

    def recheck(self, rows: Tensor, budget: int) -> Tensor:
        outcomes = self._outcomes
        holds = outcomes.queries[rows] < budget
        if len(asked := rows[holds]):
            outcomes.margin[asked] = self._meter.fresh_margins(asked, outcomes.best[asked], 1)[0]
            holds[holds.clone()] = self.confirm(asked, budget)
        return holds

    def wavering(self, radius: int) -> Tensor:
        return self._outcomes.wavered_within(radius) & ~self._outcomes.fooled


class Majority(Verifier):
    """For a model that answers at random, most of several fresh calls must be fooled."""

    recount_draws = 64

    def __init__(self, meter: QueryMeter, rule: MajorityRule = SINGLE_ATTACK) -> None:
        super().__init__(meter)
        self._rule = rule

    @property
    def cost(self) -> int:
        return DRAWS

    @property
    def final_draws(self) -> int:
        return self._rule.final_draws

    def confirm(self, rows: Tensor, budget: int) -> Tensor:
        outcomes = self._outcomes
        holds = (outcomes.margin[rows] > 0) & (outcomes.queries[rows] + DRAWS - 1 <= budget)
        if len(asked := rows[holds]):
            margins = self._meter.fresh_margins(asked, outcomes.best[asked], DRAWS - 1)
            outcomes.margin[asked] = margins.mean(0)
            holds[holds.clone()] = (margins > 0).sum(0) + 1 >= self._rule.needed
        return holds

    def screen(self, rows: Tensor, points: Tensor, margins: Tensor, budget: int) -> Tensor:
        holds = self._outcomes.queries[rows] + DRAWS <= budget
        misses, lowest = torch.zeros_like(rows), self._outcomes.margin.new_zeros(len(rows))
        for draws, most_misses in ((_FIRST_DRAWS, 1), (DRAWS - _FIRST_DRAWS, DRAWS - SINGLE_ATTACK.needed)):
            if holds.any():
                drawn = self._meter.fresh_margins(rows[holds], points[holds], draws)
                misses[holds] += (drawn <= 0).sum(0)
                lowest[holds] = torch.minimum(lowest[holds], drawn.amin(0))
                holds = holds & (misses <= most_misses)
        return torch.where(holds, margins, lowest.to(margins.dtype))

    def recheck(self, rows: Tensor, budget: int) -> Tensor:
        return torch.ones_like(rows, dtype=torch.bool)

    def wavering(self, radius: int) -> Tensor:
        return torch.zeros_like(self._outcomes.fooled)  # The final draws decide.
