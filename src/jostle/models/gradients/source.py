"""Every source of gradients takes a `LossRequest` and returns `Gradients`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from jostle.goals.answers import Answers

ONLY_CALLED = "it takes numpy arrays"  # This is the usual reason for having no gradient.

Loss = Callable[[Tensor, Tensor], Tensor]  # It maps rows' scores and positions to a value that the attack raises.


@dataclass(frozen=True)
class LossRequest:
    """This says what to differentiate. Positions count from its first row, however it is split into batches."""

    scores: Callable[[Answers, Tensor], Tensor]  # It returns the scores as the goal presents them to attacks.
    loss: Loss
    index: Tensor | None = None  # This is the place in the data of each row's input.
    softness: float = 0.0  # See `soft_relus`.

    def index_of(self, span: slice) -> Tensor | None:
        return None if self.index is None else self.index[span]

    def at(self, answers: Answers, positions: Tensor) -> Tensor:
        return self.loss(self.scores(answers, positions), positions)


class Gradients(NamedTuple):
    scores: Tensor  # These are always the model's own, as the goal presents them to attacks.
    loss: Tensor
    gradient: Tensor
    guide: Tensor  # These scores were differentiated.


GradientSource = Callable[[Tensor, LossRequest], Gradients]


class NoGradient(Exception):
    """The model cannot be differentiated; the message says why. `rows` were spent in finding that out."""

    def __init__(self, reason: str, rows: int = 0) -> None:
        super().__init__(reason)
        self.rows = rows


def positions_of(span: slice, device: torch.device) -> Tensor:
    return torch.arange(span.start, span.stop, device=device)


def widened(scores: Tensor, classes: int) -> Tensor:
    """Pad scores to `classes` columns with each row's lowest. A model of labels shows its classes only over time."""
    lowest = scores.amin(1, keepdim=True).expand(-1, classes - scores.shape[1])
    return scores if classes == scores.shape[1] else torch.cat([scores, lowest], 1)


def gathered(batches: list[Gradients]) -> Gradients:
    classes = max(batch.scores.shape[1] for batch in batches)
    guided = max(batch.guide.shape[1] for batch in batches)
    return Gradients(
        scores=torch.cat([widened(batch.scores.detach(), classes) for batch in batches]),
        loss=torch.cat([batch.loss.detach() for batch in batches]),
        gradient=torch.cat([batch.gradient for batch in batches]).contiguous().nan_to_num_(0, 0, 0),
        guide=torch.cat([widened(batch.guide.detach(), guided) for batch in batches]),
    )
