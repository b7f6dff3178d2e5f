"""Take one gradient for each input, at the embeddings of its tokens."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.domains.text.codec import decode
from jostle.domains.text.search.hints import Numbers, Slopes
from jostle.errors import ModelError
from jostle.evaluation.context import StageContext
from jostle.models.adapters.sequences import Embedded, SequenceClassifier
from jostle.models.card import Wrapper
from jostle.models.gradients.source import Gradients, LossRequest, NoGradient
from jostle.models.oracle import Oracle

Contest = tuple[int, int]  # An input is to be pushed toward the first of these classes, and away from the second.


class _AtEmbeddings(Wrapper):
    """This takes one text at a time, and keeps its embeddings."""

    inner: SequenceClassifier
    last: Embedded

    def __call__(self, codes: Any) -> Tensor:
        self.last = self.inner.embedded(decode(codes)[0])
        return self.last.logits


def slopes_of(context: StageContext, network: SequenceClassifier, contests: dict[int, Contest]) -> dict[int, Slopes]:
    """Return the slopes of each row, or none at all if the network has no gradient.

    One input's gradient says which of its words matter. Which tokens pull toward a class shows only in the mean of
    many, since a confident model's gradient is mostly noise.
    """
    model = _AtEmbeddings(network, context.oracle.model.card)
    oracle = Oracle(model, context.x[:1], replace(context.oracle.options, arrays=False))
    oracle.recall(context.oracle.state)

    def source(inputs: Tensor, request: LossRequest) -> Gradients:
        try:
            with torch.enable_grad():
                scores = request.scores(oracle.answers(inputs), torch.arange(1))
                loss = request.loss(scores, torch.arange(1))
                (gradient,) = torch.autograd.grad(loss.sum(), model.last.embeddings)
        except (ModelError, RuntimeError) as error:
            raise NoGradient(str(error), rows=1) from None
        return Gradients(scores.detach(), loss.detach(), gradient[None].float().nan_to_num(0, 0, 0), scores.detach())

    toward: dict[int, Tensor] = {}
    sizes: dict[int, Numbers] = {}
    for row, contest in contests.items():
        try:
            gradient = _gradient(context, source, row)
        except NoGradient:
            return {}
        real = [position for position, (start, stop) in enumerate(model.last.spans) if stop > start]
        lengths = gradient[real].norm(dim=1)
        # A token may start with the space before its word, so it is placed by its last character.
        places = np.array([model.last.spans[position][1] - 1 for position in real], dtype=np.int64)
        sizes[row] = np.bincount(places, lengths.double().square().cpu().numpy()).astype(np.float64)
        direction = (gradient[real] / lengths[:, None].clamp(min=1e-30)).sum(0)
        for column, sign in zip(contest, (1, -1)):
            toward[column] = toward.get(column, 0) + sign * direction
    pulls = {pair: _pulls(network, toward[pair[0]] - toward[pair[1]]) for pair in set(contests.values())}
    return {row: Slopes(sizes[row], pulls[contest], network.pieces) for row, contest in contests.items()}


def _gradient(context: StageContext, source: Any, row: int) -> Tensor:
    meter, rows = context.meter, torch.tensor([row])
    return meter.gradients(source, rows, context.clean[rows], lambda scores, _: meter.margins(rows, scores)).gradient[0]


def _pulls(network: SequenceClassifier, direction: Tensor) -> Numbers:
    along = (network.embeddings.float() @ direction).double().cpu().numpy()
    pulls: Numbers = (along - along.mean()) / (along.std() + 1e-30)
    return pulls
