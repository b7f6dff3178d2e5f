"""Refuse to take an embedding for class scores. Its highest value means nothing, so neither would the figures."""

from typing import Any

from torch import Tensor, nn

from jostle.errors import InputError
from jostle.evaluation.context import StageContext
from jostle.goals import Goal, Reject, TopK
from jostle.models.card import card_of, unwrapped

_NAMES = ("embed", "pooler", "hidden_state", "feature")  # An output with one of these in its name is no class score.
_FEWEST_COLUMNS = 64  # In fewer columns, class scores could look like an embedding by chance.
# Networks are a multiple of 64 wide. Apart from 64, 128 and 256, such a number is seldom a count of classes.
_WIDTH_STEP, _COUNTS_OF_CLASSES = 64, (64, 128, 256)
_CLEAR_LEAD = 2.0  # A trained classifier's highest logit is typically so far ahead of its next.
_LEAST_ACCURACY = 0.1  # Outputs that match this share of the labels are class scores, whatever they look like.
_ROUNDING = 0.01


def refuse_an_embedding(context: StageContext) -> None:
    """Only the first inputs are looked at, so that a run is never refused half way."""
    outcomes, reading, model = context.outcomes, context.oracle.state.reading, context.oracle.model
    scores = outcomes.clean_scores[outcomes.usable]
    if context.batch.start or not len(scores) or _is_said_to_classify(context):
        return
    if context.batch.truth is not None and outcomes.clean_right.mean() >= _LEAST_ACCURACY:
        return
    if sign := _sign_in_the_model(model, reading.part or "", reading.columns) or _sign_in_the_values(scores):
        raise InputError(
            f"The model's {reading.columns:,} outputs seem to be an embedding, and not class scores: {sign}. Call it "
            "in a function that compares the embedding with a reference or with each class's, as "
            "docs/how-to/embeddings.md shows. If they are class scores, pass --output logits (output='logits')."
        )


def _is_said_to_classify(context: StageContext) -> bool:
    """Return true if the user, the model's file or the form of its replies says what the outputs are."""
    reading, options, card = context.oracle.state.reading, context.oracle.options, card_of(context.oracle.model)
    has_names = bool(card.names or card.classes or options.class_names)
    is_plain_reply = reading.guessed and reading.kind == "logits" and reading.shown is None
    return has_names or not is_plain_reply or type(context.plan.goal) not in (Goal, Reject, TopK)


def _sign_in_the_model(model: Any, part: str, columns: int) -> str | None:
    if any(word in part.lower() for word in _NAMES) and "logit" not in part.lower():
        return f"the output is named {part!r}"
    net = unwrapped(model)
    for module in net.modules() if isinstance(net, nn.Module) else ():
        widths = getattr(module, "num_features", None), getattr(module, "head_hidden_size", None)
        if getattr(module, "num_classes", None) == 0 and columns in widths:  # This is how timm removes a head.
            return "the network has no classification head"
    return None


def _sign_in_the_values(scores: Tensor) -> str | None:
    columns = scores.shape[1]
    if columns < _FEWEST_COLUMNS:
        return None
    sums = scores.sum(1)
    if (scores >= 0).all() and (sums - sums[0]).abs().max() <= _ROUNDING * sums[0] and (scores == 0).any():
        return None  # These are votes or percentages.
    if ((scores.norm(dim=1) - 1).abs() < _ROUNDING).all():
        return "each row has a length of 1"
    if (scores >= 0).all() and (scores == 0).any():
        return "they come straight from a ReLU"
    if not columns % _WIDTH_STEP and columns not in _COUNTS_OF_CLASSES and not _has_clear_winners(scores):
        return "that is a usual width of one, and no class stands out"
    return None


def _has_clear_winners(scores: Tensor) -> bool:
    """An embedding may have one value that dwarfs the rest, but then it is the same one for most inputs."""
    top = scores.topk(2, 1)
    winners = top.indices[:, 0]
    is_mostly_one = len(winners) > 1 and (winners == winners.mode().values).float().mean() > 1 / 2
    return bool((top.values[:, 0] - top.values[:, 1]).median() > _CLEAR_LEAD) and not is_mostly_one
