"""A shard in a run with no radius. An input is attacked even once it is broken, for a nearer example."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from jostle.engine.engine import Task
from jostle.engine.nearest import REAL_GAIN, clearly_nearer
from jostle.engine.outcomes import Status
from jostle.evaluation.context import ShardContext
from jostle.evaluation.distances import GRID_SLACK
from jostle.threats import Region
from jostle.threats.table import LEAST_SHARE
from jostle.threats.usual import usual_radius

SETTLED = 0.995  # of the distance: with that much proved safe, there is nothing left to find
MOST_ROUNDS = 26  # of a bisection
_LEAP = 4.0
_FULL_ROUNDS = 9  # that an attack's allowance lasts for, if it fails in each


class NearestContext(ShardContext):
    """An attack wins an input if it finds the first example, or a clearly nearer one."""

    @property
    def final_draws(self) -> int:
        return 0

    @property
    def survivors(self) -> Tensor:
        outcomes = self.outcomes
        attackable = (outcomes.status == Status.OPEN) | (outcomes.status == Status.BROKEN)
        unsettled = (outcomes.distance > self._least_possible()) & (outcomes.safe_distance < self.largest)
        return (attackable & unsettled).nonzero()[:, 0]

    @property
    def largest(self) -> float:
        return self.threat.largest(tuple(self.x.shape[1:]))

    @property
    def least(self) -> float:
        """Of the distances that are told apart."""
        return 0.0 if self.threat.probes_may_leave else LEAST_SHARE

    def just_under(self, distance: Tensor, share: float) -> Tensor:
        """In L0, a whole pixel less."""
        return (share * distance).floor() if self.threat.norm == "l0" else share * distance

    def region_at(self, rows: Tensor, radii: Tensor) -> Region:
        return self.threat.around(self.x[rows], self.outcomes.index[rows], radii)

    def _attack_with(self, task: Task) -> Tensor:
        before = self.outcomes.distance.clone()
        if task.around or (task.method.minimises and self.threat.probes_may_leave):
            around = task.around or self.contested_region
            self._run_task(replace(task, around=around, near_enough=self._least_possible()))
        else:
            self._at_one_radius_after_another(task)
        return clearly_nearer(self.meter, before)

    def contested_region(self, rows: Tensor) -> Region:
        distance, usual = self.outcomes.distance[rows], usual_radius(self.threat, self.x)
        return self.region_at(rows, torch.where(distance.isfinite(), self.just_under(distance, REAL_GAIN), usual))

    def _least_possible(self) -> Tensor:
        safe = self.outcomes.safe_distance
        if self.threat.norm == "l0":
            return safe + 1
        return (safe / SETTLED).clamp(min=max(self.least, self._one_step))

    @property
    def _one_step(self) -> float:
        """The distance of one step on the grid, than which no example can be nearer. It is 0 without a grid."""
        density = self.threat.density
        if not self.threat.probes_may_leave or not density.any():
            return 0.0
        return (1 + GRID_SLACK) / float(density.max())

    def _at_one_radius_after_another(self, task: Task) -> None:
        """Bisect between the nearest example and the largest radius at which the attack has failed."""
        outcomes, allowance = self.outcomes, min(task.allowance, self.spare)
        limit, failed, rows = outcomes.queries + allowance, outcomes.safe_distance.clone(), task.rows
        fixed = replace(task, method=replace(task.method, minimises=False), allowance=max(1, allowance // _FULL_ROUNDS))
        for number in range(MOST_ROUNDS):
            radii, apart = self.between(failed, outcomes.distance)
            if not len(rows := rows[(apart & (outcomes.queries + fixed.allowance <= limit))[rows]]):
                return
            enough, streams = radii * (1 + 1e-6), f"{task.streams} {number}"
            self._run_task(replace(fixed, rows=rows, streams=streams, around=self.within(radii), near_enough=enough))
            failed[rows] = torch.where(outcomes.distance > enough, radii, failed)[rows]

    def between(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """The next radii of a bisection, and whether each is worth trying. It leaps while one end is missing."""
        upward = torch.where(lower > 0, _LEAP * lower, usual_radius(self.threat, self.x))
        downward = torch.where(lower > 0, (lower * upper).sqrt(), upper / _LEAP)
        radii = torch.where(upper.isinf(), upward, downward).clamp(self.least, self.largest)
        radii = radii.floor().maximum(lower + 1) if self.threat.norm == "l0" else radii
        return radii, (lower < SETTLED * upper) & (lower < radii) & (radii < upper) & (radii <= self.largest)

    def within(self, radii: Tensor) -> Callable[[Tensor], Region]:
        """`radii` has one for every row."""
        return lambda rows: self.region_at(rows, radii[rows])
