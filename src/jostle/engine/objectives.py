"""What a run is after: a success within a radius, or each input's smallest change."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from jostle.engine.engine import Task
from jostle.engine.judge import Judge
from jostle.engine.keepers import REAL_GAIN, NearestKeeper, clearly_nearer
from jostle.engine.outcomes import Outcomes, Status
from jostle.engine.verifiers import Verifier
from jostle.spaces import Ball, Box
from jostle.spaces.box import SparseBox
from jostle.threats.threat import NEARLY_ALL

MOST_BISECTIONS = 26
_LEAP = 4.0  # While a bisection lacks one of its ends, the radius changes by this factor.
_FULL_ROUNDS = 9  # An attack's allowance lasts for so many radii, if it fails at each.

RunTask = Callable[[Task], None]


class Objective(ABC):
    """An objective says which inputs are still worth attacking, which point is kept, and when to stop."""

    @abstractmethod
    def contested(self, judge: Judge) -> Tensor:
        """Return the rows for which an attack could still change the result."""

    @abstractmethod
    def contested_space(self, judge: Judge, rows: Tensor) -> Ball:
        """Return the space in which an example would be news."""

    @abstractmethod
    def pursue(self, task: Task, judge: Judge, run: RunTask, spare: int) -> Tensor:
        """Run a task, and return the rows that it won. A typical input has `spare` queries left."""

    @abstractmethod
    def final_draws(self, verifier: Verifier) -> int:
        """Return how many calls measure the accuracy at each input's last point."""

    @abstractmethod
    def spoilt(self, outcomes: Outcomes) -> Tensor:
        """Return the inputs whose result is in doubt because some of the model's replies were unusable."""


class WithinRadius(Objective):
    """An attack wins an input if it finds any example that the threat allows."""

    def contested(self, judge: Judge) -> Tensor:
        return judge.meter.outcomes.survivors

    def contested_space(self, judge: Judge, rows: Tensor) -> Ball:
        return judge.space(rows)

    def pursue(self, task: Task, judge: Judge, run: RunTask, spare: int) -> Tensor:
        before = judge.meter.outcomes.fooled
        run(task)
        return (judge.meter.outcomes.fooled & ~before).nonzero()[:, 0]

    def final_draws(self, verifier: Verifier) -> int:
        return verifier.final_draws

    def spoilt(self, outcomes: Outcomes) -> Tensor:
        return (outcomes.errors > 0) & ~outcomes.fooled


class Smallest(Objective):
    """Any change is allowed, and an attack wins an input if it finds the first example or a clearly nearer one."""

    def contested(self, judge: Judge) -> Tensor:
        outcomes = judge.meter.outcomes
        may_be_nearer = outcomes.distance > judge.threat.nearest_possible(outcomes.safe_distance)
        return (outcomes.attackable & may_be_nearer & (outcomes.safe_distance < _largest_radius(judge))).nonzero()[:, 0]

    def contested_space(self, judge: Judge, rows: Tensor) -> Ball:
        distance, threat = judge.meter.outcomes.distance[rows], judge.threat
        nearer = threat.scaled_radii(distance, REAL_GAIN)
        return judge.space(rows, torch.where(distance.isfinite(), nearer, threat.usual_radius(judge.clean)))

    def pursue(self, task: Task, judge: Judge, run: RunTask, spare: int) -> Tensor:
        outcomes = judge.meter.outcomes
        before = outcomes.distance.clone()
        if task.around or (task.method.finds_nearest and _can_close_in(judge.threat.space)):
            keeper = partial(NearestKeeper, near_enough=judge.threat.nearest_possible(outcomes.safe_distance))
            run(replace(task, around=task.around or partial(self.contested_space, judge), keeper=keeper))
        else:
            _bisect(task, judge, run, min(task.allowance, spare))
        return clearly_nearer(judge.meter, before)

    def final_draws(self, verifier: Verifier) -> int:
        return 0  # Each example has been judged on many draws already.

    def spoilt(self, outcomes: Outcomes) -> Tensor:
        return (outcomes.errors > 0) & (outcomes.status != Status.WRONG)


def next_radii(judge: Judge, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """Return the next radii of a bisection, and whether each is worth trying."""
    threat, largest = judge.threat, _largest_radius(judge)
    upward = torch.where(lower > 0, _LEAP * lower, threat.usual_radius(judge.clean))
    downward = torch.where(lower > 0, (lower * upper).sqrt(), upper / _LEAP)
    radii = threat.radii_beyond(torch.where(upper.isinf(), upward, downward).clamp(threat.least_radius, largest), lower)
    return radii, (lower < NEARLY_ALL * upper) & (lower < radii) & (radii < upper) & (radii <= largest)


def within(judge: Judge, radii: Tensor) -> Callable[[Tensor], Ball]:
    """Return a function that gives the space of some rows. `radii` has one for every row of the outcomes."""
    return lambda rows: judge.space(rows, radii[rows])


def _can_close_in(space: type[Ball]) -> bool:
    """An attack closes in by resizing its space or looking past the edge, which most boxes do not allow."""
    return issubclass(space, SparseBox) or not issubclass(space, Box)


def _largest_radius(judge: Judge) -> float:
    return judge.threat.largest_radius(tuple(judge.clean.shape[1:]))


def _bisect(task: Task, judge: Judge, run: RunTask, allowance: int) -> None:
    """Run an attack at radii between the nearest example and the largest radius at which the attack has failed."""
    outcomes = judge.meter.outcomes
    limit, failed, rows = outcomes.queries + allowance, outcomes.safe_distance.clone(), task.rows
    task = replace(task, method=replace(task.method, finds_nearest=False), allowance=max(1, allowance // _FULL_ROUNDS))
    for number in range(MOST_BISECTIONS):
        radii, is_worth_trying = next_radii(judge, failed, outcomes.distance)
        if not len(rows := rows[(is_worth_trying & (outcomes.queries + task.allowance <= limit))[rows]]):
            return
        enough = radii * (1 + 1e-6)
        keeper = partial(NearestKeeper, near_enough=enough)
        run(replace(task, rows=rows, streams=f"{task.streams} {number}", around=within(judge, radii), keeper=keeper))
        failed[rows] = torch.where(outcomes.distance > enough, radii, failed)[rows]
