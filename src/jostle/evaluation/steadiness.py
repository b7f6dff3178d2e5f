"""Ask about clean inputs again as the run goes, to notice a model that has changed."""

import torch
from torch import Tensor

from jostle.attacks.protocol import labels_alone
from jostle.engine.verification import rounding_noise
from jostle.errors import ModelError
from jostle.models.oracle import Oracle

ROWS_BETWEEN_CHECKS = 800
SAMPLE = 4  # inputs in one check, which makes its cost half a percent
_SECOND_LOOKS = 3
_LEAST_CHANGE = 0.02  # of the scores' range


class ModelChanged(ModelError):
    """Nothing that it answered since the last check can be used."""

    def __init__(self, *_: object) -> None:
        super().__init__("The model's answers to clean inputs changed in mid-run.")


def reserve(budget: int) -> int:
    """The queries of each input's budget that are kept for these checks."""
    return min(2 + _SECOND_LOOKS, budget // 20) + budget // 150


def apart(one: Tensor, other: Tensor) -> Tensor:
    """The most that any margin differs, for each row. A model of labels may have shown new classes since."""
    classes = min(one.shape[1], other.shape[1])
    least, most = (one[:, :classes] - other[:, :classes]).nan_to_num().aminmax(dim=1)
    return most - least


def least_asked(clean_scores: Tensor, checks: Tensor, most: int) -> Tensor:
    """A few inputs that have been asked about least, of as many classes as can be."""
    rows = ((checks < most) & ~clean_scores[:, 0].isnan()).nonzero()[:, 0]
    rows = rows[checks[rows].argsort(stable=True)]
    classes = clean_scores[rows].argmax(1)
    repeats = (classes[:, None] == classes).tril(-1).sum(1)
    return rows[repeats.argsort(stable=True)[:SAMPLE]]


def require_steady(oracle: Oracle, x: Tensor, clean_scores: Tensor, checks: Tensor, most: int, random: bool) -> None:
    """Adds its queries to `checks`, which stay within `most`. `random` is what the first two answers showed."""
    rows = least_asked(clean_scores, checks, most - _SECOND_LOOKS if most > _SECOND_LOOKS else most)
    if not len(rows):
        return
    before = clean_scores[rows]
    spread = (before.amax(1) - before.amin(1)).clamp(max=50)
    tolerance = torch.maximum(10 * rounding_noise(oracle, before), _LEAST_CHANGE * spread) + 1e-12
    changed = torch.ones_like(rows, dtype=torch.bool)
    for _ in range(1 + _SECOND_LOOKS * (most > _SECOND_LOOKS)):  # an answer that comes back was only chance
        checks[rows] += 1
        now = oracle.scores(x[rows])
        if random:  # only one thing is beyond chance: every input gets the very same scores
            changed &= bool((now == now[:1]).all()) and len(rows) > 1 and not labels_alone(before)
        else:
            changed &= apart(before, now) > tolerance
        if not changed.any():
            return
    if not labels_alone(before) or changed.sum() >= min(2, len(rows) / 2):
        raise ModelChanged
