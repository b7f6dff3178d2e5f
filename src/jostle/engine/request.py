"""What an attack has yielded, on its way to the model."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Probe, Search
from jostle.models.gradients.source import Loss


@dataclass
class ActiveRows:
    """These inputs of a cohort are asked about. The list serves for as long as none of them can have finished."""

    live: Tensor  # This was the cohort's `live` when the list was drawn up.
    positions: Tensor  # These are their places in the cohort, and `rows` are those in the outcomes.
    rows: Tensor
    spare: int = 0  # Every one of them can pay for so many further queries.


@dataclass
class Request:
    """A request holds what an attack yielded, made valid and cut down to the inputs that can be asked about."""

    cohort: Cohort
    search: Search
    yielded: Candidate | Probe
    points: Tensor  # There are points for the whole cohort.
    active: ActiveRows
    shape: tuple[int, ...]  # This is the shape of one point.

    @property
    def asked(self) -> Tensor:
        return self.active.positions

    @property
    def rows(self) -> Tensor:
        return self.active.rows

    @property
    def count(self) -> int:
        """Each input has so many points."""
        return self.points.shape[1] if isinstance(self.yielded, Probe) else 1

    @property
    def size(self) -> int:
        """The model is to be asked about so many points."""
        return self.active.rows.shape[0] * self.count

    @property
    def loss(self) -> Loss | None:
        return self.yielded.loss

    @cached_property
    def model_rows(self) -> Tensor:
        points = self.points if self._asks_all else self.points.index_select(0, self.asked)
        return points if points.shape[1:] == self.shape else points.reshape(-1, *self.shape)

    @property
    def _asks_all(self) -> bool:
        return self.active.positions.shape[0] == self.points.shape[0]

    def for_cohort(self, values: Tensor, fill: float) -> Tensor:
        if self._asks_all:
            return values
        return values.new_full((self.points.shape[0], *values.shape[1:]), fill).index_copy_(0, self.asked, values)
