"""Everything known about a block of inputs: what each has cost, and the best point found for it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.attacks.protocol import margin
from jostle.errors import InputError, ModelError
from jostle.models.oracle import Oracle, joined
from jostle.threat import Threat


@dataclass
class Ledger:
    x: Tensor
    index: Tensor  # of each input in the whole data
    labels: Tensor  # the classes to leave, or to reach
    targeted: bool
    clean_scores: Tensor
    best: Tensor
    margin: Tensor  # at `best`
    answer: Tensor  # the class predicted at `best`
    lead: Tensor  # (inputs, classes): the most that each class has led the label by, in the ball
    success: Tensor
    queries: Tensor
    errors: Tensor  # queries whose reply was unusable

    @staticmethod
    def open(
        oracle: Oracle,
        threat: Threat,
        x: Tensor,
        index: Tensor,
        labels: Tensor | None,
        targeted: bool,
        budget: int,
        truth: Tensor | None = None,
    ) -> "Ledger":
        """Score the clean inputs. Without labels, the predictions serve."""
        if labels is not None and oracle.reader.columns <= 1:
            oracle.reader.classes = max(oracle.reader.classes, int(labels.max()) + 1)
        outputs, queries = oracle.outputs(x), torch.ones(len(x), dtype=torch.long, device=x.device)
        if oracle.reader.needs_more(oracle.reader.scores_in(outputs, truth if targeted else labels)) and budget > 4:
            region = threat.around(x[:1], index[:1])
            pairs = ((region.floor, region.low), (region.ceiling, region.high))
            extremes = torch.cat([torch.where(far.isfinite(), far, near) for far, near in pairs])
            outputs, queries[0] = joined([outputs, oracle.outputs(extremes.to(x.dtype).view(2, *x.shape[1:]))]), 3
        scores = oracle.reader.read(outputs)[: len(x)]
        usable = ~scores[:, 0].isnan()
        labels = scores.nan_to_num().argmax(1) if labels is None else labels.to(x.device)
        if labels.max() >= scores.shape[1]:
            raise InputError(
                f"{'target' if targeted else 'y'} holds class {int(labels.max())}, but the model has "
                f"{scores.shape[1]} classes. Number them from 0 to {scores.shape[1] - 1}, in the model's order."
            )
        start = torch.where(usable, margin(scores, labels, targeted), -math.inf)
        return Ledger(
            x=x,
            index=index.to(x.device),
            labels=labels,
            targeted=targeted,
            clean_scores=scores,
            best=x.clone(),
            margin=start,
            answer=scores.nan_to_num().argmax(1),
            lead=(scores - scores.gather(1, labels[:, None])).nan_to_num(-math.inf),
            success=start > 0,
            queries=queries,
            errors=(~usable).long(),
        )

    @property
    def usable(self) -> Tensor:
        """Whether the model gave a finite reply for the clean input."""
        return ~self.clean_scores[:, 0].isnan()

    @property
    def survivors(self) -> Tensor:
        return (self.usable & ~self.success).nonzero()[:, 0]

    def require_usable(self) -> None:
        if not self.usable.any():
            raise ModelError(
                "The model returned NaN or infinity for every clean input, so there is nothing to attack. "
                "Check its weights, its precision, and the range of x."
            )

    def keep_better(self, rows: Tensor, points: Tensor, margins: Tensor, scores: Tensor) -> Tensor:
        """Record candidates, several for one input if need be. Returns the positions of those that became best."""
        margins = margins.to(self.margin.dtype)
        if scores.shape[1] == self.lead.shape[1]:
            lead = (scores - scores.gather(1, self.labels[rows, None])).nan_to_num(-math.inf).to(self.lead.dtype)
            self.lead.scatter_reduce_(0, rows[:, None].expand_as(lead), lead, "amax")
        before = self.margin[rows]
        self.margin.scatter_reduce_(0, rows, margins, "amax")
        winners = ((margins > before) & (margins == self.margin[rows])).nonzero()[:, 0]
        if len(winners) > 1:  # rows are sorted, so equal bests of one input are neighbours
            winners = winners[rows[winners].diff(prepend=rows.new_full((1,), -1)) != 0]
        self.best[rows[winners]] = points[winners].to(self.best.dtype)
        self.answer[rows[winners]] = scores[winners].argmax(1)
        return winners
