"""Plain PGD (Madry et al. 2018) keeps all its usual weaknesses here, to show what it would claim."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Search, State
from jostle.spaces.l0 import L0Ball


@dataclass
class _PGDState(State):
    point: Tensor


def pgd(cohort: Cohort, *, steps: int = 20) -> Search:
    def cross_entropy(scores: Tensor, rows: Tensor) -> Tensor:
        return cohort.aim.sign * F.cross_entropy(scores, cohort.labels[rows], reduction="none")

    state = cohort.track(_PGDState(cohort.random_point()))
    size = 2.5 if isinstance(cohort.region, L0Ball) else 2.5 / steps  # A short step could never displace a pixel.
    for _ in cohort.steps(steps):
        reply = yield Candidate(state.point, cross_entropy)
        state.point = cohort.region.pull_in(state.point + size * cohort.region.steepest(reply.gradient))
    yield Candidate(state.point)
