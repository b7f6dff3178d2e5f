"""Limits on each column of a table."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from jostle.threats.threat import Threat, rows_of


@dataclass(frozen=True)
class TableThreat(Threat):
    """A box, with a radius for each column. No query leaves it, since a model may refuse a row that cannot be."""

    kind: ClassVar[str] = "table"
    probes_may_leave: ClassVar[bool] = False

    def _bounded(self, index: Tensor, device: torch.device) -> Tensor:
        """Empty cells are masked, and their stand-ins have no bounds."""
        return rows_of(self.mask, index, device)
