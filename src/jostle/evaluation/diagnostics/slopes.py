"""Finite differences of the model's own scores, with which a gradient is compared."""

from collections.abc import Generator
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Probe, Reply
from jostle.goals.aim import rival_scores


@dataclass(frozen=True)
class Differences:
    """Steps to both sides of a point did this to the nearest rival's lead. The first three are (inputs, steps)."""

    gained: Tensor  # The lead gained this from behind the point to ahead of it.
    promised: Tensor  # The gradient promised this.
    bend: Tensor  # This second difference is zero along a straight line.
    valid: Tensor  # It is true for an input whose replies were all usable.

    def unexplained(self, noise: Tensor) -> Tensor:
        """Return the share of each input's change that neither the gradient nor so much noise accounts for."""
        missed = ((self.gained - self.promised).norm(dim=1) - noise).clamp(min=0)
        share: Tensor = (missed / (self.gained.norm(dim=1) + 1e-30)).square().clamp(max=1)
        return share


def near_the_input(cohort: Cohort) -> Candidate:
    """The point is not the input itself, where flat backgrounds sit on the kinks of honest networks."""
    return Candidate(cohort.region.clean + cohort.region.random_offset(cohort.random) / 4, cohort.margin)


def differences(
    cohort: Cohort, start: Reply, gradient: Tensor, steps: Tensor, only: Tensor
) -> Generator[Probe, Reply, Differences]:
    centre = start.points[:, None]
    ends = yield Probe(torch.cat([centre + steps, centre - steps], 1), only)
    promised = (torch.sub(*ends.points.chunk(2, 1)) * gradient[:, None]).flatten(2).sum(2)
    pair = torch.stack([rival_scores(start.scores, cohort.labels).argmax(1), cohort.labels], 1)

    def lead_in(scores: Tensor) -> Tensor:
        rival, own = scores.gather(2, pair[:, None].expand(-1, scores.shape[1], -1)).unbind(2)
        return (cohort.aim.sign * (rival - own)).to(promised.dtype)

    ahead, behind = ends.scores.chunk(2, 1)
    bend = lead_in(ahead + behind) - 2 * lead_in(start.scores[:, None])
    return Differences(lead_in(ahead - behind), promised, bend, ends.valid.all(1))
