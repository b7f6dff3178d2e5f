"""Read replies that hold only the highest few scores."""

import math

import torch
from torch import Tensor

_BELOW = 0.01  # Missing scores are put this far under the lowest one shown, so that none ties with it.
_ROUNDING = 1e-4  # A sum of probabilities may be off by this much.
_ROWS_TO_TELL = 8  # It takes this many rows to tell zeroed scores from a softmax that underflowed.


def scores_shown(raw: Tensor) -> int | None:
    """Return how many scores each row holds, if all hold as many and the gaps (NaN, minus infinity or 0) move about."""
    missing = gaps(raw, zeros=bool(raw.isfinite().all()))
    counts = (~missing).sum(1)
    moving = bool((missing != missing[:1]).any()) or len(raw) == 1
    if not moving or (counts != counts[0]).any() or not 0 < counts[0] < raw.shape[1]:
        return None
    if not raw.isfinite().all():
        return int(counts[0]) if len(raw) > 1 or raw.shape[1] - counts[0] > 1 else None
    short_of_one = bool((raw.sum(1) < 1 - _ROUNDING).any())
    in_range = bool((raw >= 0).all() and (raw.sum(1) <= 1 + _ROUNDING).all())
    return int(counts[0]) if in_range and (short_of_one or (counts[0] > 1 and len(raw) >= _ROWS_TO_TELL)) else None


def gaps(raw: Tensor, zeros: bool) -> Tensor:
    return raw.isnan() | (raw == -math.inf) | ((raw == 0) & zeros)


def spread_out(values: Tensor, classes: Tensor, count: int) -> Tensor:
    """Return rows with a column for each class, and NaN for those not listed. A class below zero pads a short list."""
    columns = torch.where(classes < 0, count, classes)
    return values.new_full((len(values), count + 1), math.nan).scatter(1, columns, values)[:, :count]


def bounded(values: Tensor, probabilities: bool) -> Tensor:
    """Return scores on a logit scale, with each missing one at the most that it could be."""
    missing = gaps(values, zeros=probabilities)
    present = torch.where(missing, 1, values)
    shown = present.log() if probabilities else present
    ceiling = torch.where(missing, math.inf, shown).amin(1, keepdim=True)
    if probabilities:
        left = 1 - torch.where(missing, 0, values).sum(1, keepdim=True)
        ceiling = torch.minimum(ceiling, torch.where(left > _ROUNDING, left, 1).log())
    scores = torch.where(missing, ceiling - _BELOW, shown)
    return torch.where(scores.isfinite().all(1, keepdim=True), scores, math.nan)
