"""A position is the point that each input's search has reached, with the leads that the rivals have there."""

import math

import torch
from torch import Tensor

from jostle.attacks.protocol import Cohort, State
from jostle.goals import Aim
from jostle.goals.aim import nearest_rivals


class Position(State):
    """Leads are shaped (inputs, 1, rivals), and single numbers (inputs, 1, 1)."""

    def __init__(self, cohort: Cohort, most_rivals: int) -> None:
        self._aim, self.point = cohort.aim, cohort.region.clean
        self.rivals = nearest_rivals(cohort.clean_scores, cohort.labels, most_rivals)
        self.followed = torch.cat([cohort.labels[:, None], self.rivals], 1)[:, None]
        self.set_leads(self.leads_in(cohort.clean_scores[:, None]))
        self.gap = self.left.abs() + 1e-12  # This was left to gain at the clean input.

    def set_leads(self, leads: Tensor) -> None:
        best = leads.amax(2, keepdim=True)
        self.leads = leads
        self.left = -best if self._aim is Aim.LEAVE else best  # This is the margin that is left to gain.

    def leads_in(self, scores: Tensor) -> Tensor:
        """Return each rival's lead over the label, and last that of the best remaining class, at each point."""
        followed = self.followed.expand(-1, scores.shape[1], -1)
        picked = scores.gather(2, followed)
        if followed.shape[2] < scores.shape[2]:
            picked = torch.cat([picked, scores.scatter(2, followed, -math.inf).amax(2, keepdim=True)], 2)
        return (picked[..., 1:] - picked[..., :1]).to(self.point.dtype)
