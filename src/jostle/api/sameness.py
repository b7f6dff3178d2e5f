"""Whether the model that answers now is the one that a stored shard's results came from."""

from enum import Enum

import torch
from torch import Tensor

from jostle.attacks.protocol import labels_alone, margin
from jostle.engine.verification import rounding_noise
from jostle.evaluation.bench import recall
from jostle.evaluation.opening import seeded_answers
from jostle.evaluation.shard import Shard
from jostle.evaluation.steadiness import apart
from jostle.models.borrowing import borrowed
from jostle.models.oracle import Oracle

_LEAST_PAIRS = 2  # of points on the two sides of the decision boundary
_FLIPPED_BY_ROUNDING = 0.25  # the most, as a share of those pairs


class Sameness(Enum):
    SAME = "same"
    DIFFERENT = "different"
    UNKNOWN = "unknown"  # it agrees with the stored answers, but so might another model


def compare(oracle: Oracle, shard: Shard, x: Tensor, targeted: bool, count: int) -> Sameness:
    """Asks about up to `count` of the shard's inputs, and their best points."""
    recall(oracle, shard)
    with borrowed(oracle.model, [], oracle.options.keep_mode, 0, oracle.device):
        if shard.model["random"]:
            return _compare_draws(oracle, shard, x.to(oracle.device))
        if _scores_differ(oracle, shard, x, targeted, count):
            return Sameness.DIFFERENT
        if not labels_alone(shard.tensors["clean_scores"]) or any(e.get("graded") for e in shard.evidence):
            return Sameness.SAME
        return _compare_boundaries(oracle, shard)


def _scores_differ(oracle: Oracle, shard: Shard, x: Tensor, targeted: bool, count: int) -> bool:
    stored = shard.tensors
    rows = stored["success"].long().argsort(descending=True, stable=True)
    rows = rows if len(rows) <= count else torch.cat([rows[: count // 2], rows[-count // 2 :]])
    scores = oracle.scores(torch.cat([x[rows].cpu(), stored["best"][rows]]).to(oracle.device))
    noise = 10 * rounding_noise(oracle, scores).cpu() + 1e-12
    labels, before = stored["labels"][rows], stored["clean_scores"][rows]
    margins = torch.cat([margin(before, labels, targeted), stored["margin"][rows]])
    gap = (margin(scores.cpu(), labels.repeat(2), targeted) - margins).abs()
    return bool((gap.nan_to_num(0, posinf=0) > noise).any())


def _compare_boundaries(oracle: Oracle, shard: Shard) -> Sameness:
    """Labels at clean inputs are the same for any accurate model. Where they change is particular to one."""
    points, labels = shard.tensors.get("boundary"), shard.tensors.get("boundary_labels")
    if points is None or labels is None or len(points) < 2 * _LEAST_PAIRS:
        return Sameness.UNKNOWN
    flipped = int((oracle.scores(points.to(oracle.device)).nan_to_num().argmax(1).cpu() != labels).sum())
    return Sameness.DIFFERENT if flipped > _FLIPPED_BY_ROUNDING * len(points) / 2 else Sameness.SAME


def _compare_draws(oracle: Oracle, shard: Shard, x: Tensor) -> Sameness:
    """A model that draws from the global generators gives the same scores again under the same seed."""
    before = shard.tensors.get("seeded_scores")
    if before is None:
        return Sameness.UNKNOWN
    now = seeded_answers(oracle, x[: len(before)])
    if (apart(before, now.cpu()) > 10 * rounding_noise(oracle, before.nan_to_num()) + 1e-12).any():
        return Sameness.DIFFERENT
    return Sameness.UNKNOWN if oracle.reader.kind == "labels" or labels_alone(before) else Sameness.SAME
