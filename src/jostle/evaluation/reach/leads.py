"""What the measurements share: their result, and a way to ask for the rivals' leads at many points."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from jostle.attacks.protocol import Cohort, Probe, Reply
from jostle.goals import Aim
from jostle.goals.aim import nearest_rivals

_Result = TypeVar("_Result")
Probing = Generator[Probe, Reply, _Result]

BEYOND_LINEAR = 1.02  # Distances are divided by this, as gradients may do better from another point.
_MOST_RIVALS = 20
_DRAWS = 6  # A random model is asked about the clean input and the best point so many times.
_VALUES_AT_ONCE = 2**22
MOST_OPENING_QUERIES = 2 * _DRAWS


@dataclass(frozen=True)
class Estimate:
    """Both tensors have one entry for each input."""

    distance: Tensor  # It is in radii, errs on the near side, and is NaN where nothing could be measured.
    is_linear: Tensor  # It is true where long steps changed the scores as short ones had foretold.


def batches(cohort: Cohort, count: int) -> tuple[Tensor, ...]:
    """Split the numbers of `count` probes into groups that fit in memory."""
    size = max(1, _VALUES_AT_ONCE // cohort.region.clean.numel())
    return torch.split(torch.arange(count, device=cohort.rows.device), size)


@dataclass(frozen=True)
class Leads:
    """These are the nearest rivals' leads over the label, signed so that the attacker wants them to rise.

    Tensors are shaped (inputs, rivals), and the first rival has the highest score at `point`.
    """

    cohort: Cohort
    point: Tensor
    rivals: Tensor
    at_clean: Tensor
    at_point: Tensor
    noise: Tensor  # This is the standard deviation of one reply, and zero unless the model is random.

    @staticmethod
    def around(cohort: Cohort, point: Tensor) -> Probing["Leads"]:
        ends = torch.stack([cohort.region.clean, point], 1)
        reply = yield Probe(ends.clone())
        rivals = nearest_rivals(reply.scores[:, 1], cohort.labels, _MOST_RIVALS)
        draws = [_read(cohort, rivals, reply)]
        for _ in range(_DRAWS - 1 if cohort.noisy else 0):
            draws.append(_read(cohort, rivals, (yield Probe(ends.clone()))))
        noise, mean = torch.std_mean(torch.stack(draws), 0, correction=int(cohort.noisy))
        return Leads(cohort, point, rivals, at_clean=mean[:, 0], at_point=mean[:, 1], noise=noise[:, 1])

    @property
    def gained(self) -> Tensor:
        return self.at_point - self.at_clean

    def changes(self, points: Tensor, only: Tensor | None = None) -> Probing[tuple[Tensor, Tensor]]:
        """Return the moves from `point` as the model saw them, and each lead's change, which is NaN with no reply."""
        reply = yield Probe(points, only)
        return reply.points - self.point[:, None], _read(self.cohort, self.rivals, reply) - self.at_point[:, None]

    def changes_from_moving(self, chosen: Callable[[Tensor], Tensor], to: Tensor, count: int) -> Probing[Tensor]:
        """Return the changes, shaped (inputs, count, rivals), from setting some values of `point` to those of `to`.

        Given the numbers of some probes, `chosen` returns their masks, shaped (inputs or 1, probes, values).
        """
        parts = []
        for numbers in batches(self.cohort, count):
            points = torch.where(chosen(numbers), to.flatten(1)[:, None], self.point.flatten(1)[:, None])
            _, change = yield from self.changes(points.unflatten(2, self.cohort.shape))
            parts.append(change)
        return torch.cat(parts, 1)

    def distance(self, further_gain: Tensor) -> Tensor:
        """Return the radii needed to fool the model, if one radius can add `further_gain` to the leads at `point`."""
        needed = (-self.at_clean).clamp(min=0)
        each = needed / (self.gained + further_gain).clamp(min=1e-12)
        return each.amin(1) if self.cohort.aim is Aim.LEAVE else each.amax(1)


def _read(cohort: Cohort, rivals: Tensor, reply: Reply) -> Tensor:
    columns = torch.cat([cohort.labels[:, None], rivals], 1)
    scores = reply.scores.gather(2, columns[:, None].expand(-1, reply.scores.shape[1], -1))
    leads = cohort.aim.sign * (scores[..., 1:] - scores[..., :1])
    return torch.where(reply.valid[..., None], leads, torch.nan).float()
