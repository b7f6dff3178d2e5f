"""Plain PGD (Madry et al. 2018), with the weaknesses it has everywhere. It is here to show what it would claim."""

import torch.nn.functional as F
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Search


def pgd(cohort: Cohort, *, steps: int = 20) -> Search:
    s = cohort.state

    def cross_entropy(scores: Tensor, rows: Tensor) -> Tensor:
        return cohort.aim.sign * F.cross_entropy(scores, cohort.labels[rows], reduction="none")

    s.point = cohort.region.pull_in(cohort.region.clean + cohort.region.random_offset(cohort.random))
    size = 2.5 if cohort.region.name == "l0" else 2.5 / steps  # a short step could never displace a pixel
    for _ in cohort.steps(steps):
        reply = yield Candidate(s.point, cross_entropy)
        s.point = cohort.region.pull_in(s.point + size * cohort.region.steepest(reply.gradient))
    yield Candidate(s.point)
