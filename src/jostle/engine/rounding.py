"""Tell from a model's replies how coarsely it rounds.

A device says little about that. A GPU may sit behind numpy or a server, and a CPU may run in bfloat16.
"""

import torch
from torch import Tensor

from jostle.models.oracle import ModelState

WIDEST_RANGE = 50  # Scores that lie farther apart than this are saturated, and not rounded.
# The next three are shares of the scores' size.
FINE_ROUNDING = 2e-3  # TF32 or float16 may move a margin so far without showing in the replies.
_COARSEST_ROUNDING = 0.1  # A larger change is never put down to rounding.
_FLOAT32_NOISE = 1e-5  # Summing in another order moves a margin so far.
LUCKY_ROUNDING = 3  # By picking lucky points, a search can gain so many times the model's rounding.
# Two replies really differ beyond these multiples of float32's noise, and of the rounding that was measured.
_NOISE_FACTOR, ROUNDING_FACTOR = 10, 3
_NARROW_FORMATS = (torch.bfloat16, torch.float16)


def note_clean_replies(model: ModelState, raw: Tensor, scores: Tensor) -> None:
    """Record the size and the precision of the clean scores. `raw` holds them as the model returned them."""
    if model.reading.kind == "labels":
        return
    scores = scores[scores.isfinite().all(1)]
    if not len(scores):
        return
    lowest, highest = scores.aminmax(dim=1)
    half_range = (highest - lowest).clamp(max=WIDEST_RANGE) / 2
    model.score_size = float(torch.maximum(highest.abs(), half_range).mean())
    if model.reading.kind == "probabilities":  # Rounding moves their logarithms even where those are near zero.
        model.score_size = max(model.score_size, 1.0)
    for dtype in _NARROW_FORMATS:
        if raw.dtype == dtype or _was_rounded_to(dtype, raw):
            model.note_format(dtype)


def note_stored_replies(model: ModelState, scores: Tensor) -> None:
    """Read the rounding from a stored run's clean scores, if the version that made the run did not measure it."""
    if model.score_size or model.reading.kind == "labels":
        return
    note_clean_replies(model, scores, scores)
    for dtype in _NARROW_FORMATS:
        if model.reading.precision == torch.finfo(dtype).eps:
            model.note_format(dtype)


def could_be_rounding(model: ModelState, changes: Tensor) -> bool:
    """Return whether these changes in margins are all small enough for some float format to explain them."""
    return bool((changes <= _COARSEST_ROUNDING * model.score_size).all())


def note_batch_changes(model: ModelState, changes: Tensor) -> None:
    """Record how far another batch moved some margins. A few inputs do not show the worst case, so it is doubled."""
    model.batch_rounding = max(model.batch_rounding, 2 * float(changes.max()))


def _was_rounded_to(dtype: torch.dtype, values: Tensor) -> bool:
    """Return whether the values use just the digits of this format, as they do after `.float()`.

    Whole numbers and shares of votes fit a narrow format too. They lie on an even grid, so only the largest of them can
    need its last digit, while rounded floats of every size do.
    """
    values = values.detach().float().cpu()
    fractions, exponents = torch.frexp(values[values.isfinite()])
    in_last_digits = fractions * (2 / torch.finfo(dtype).eps)
    if (in_last_digits % 1 != 0).any():
        return False
    return len(exponents[in_last_digits % 2 == 1].unique()) > 1


def rounding_noise(model: ModelState, scores: Tensor) -> Tensor:
    """Return how far a batch of another size might move the margin of each row."""
    return _float32_noise(model, scores) + model.batch_noise + model.rounding


def tolerance(model: ModelState, scores: Tensor, same_batch: bool = False) -> Tensor:
    """Return how far each row's margin must move to have really changed."""
    noise = _float32_noise(model, scores.nan_to_num()) + model.batch_noise
    return _NOISE_FACTOR * noise + (1 if same_batch else ROUNDING_FACTOR) * model.rounding + 1e-12


def _float32_noise(model: ModelState, scores: Tensor) -> Tensor:
    lowest, highest = scores.aminmax(dim=-1)
    step = min(model.reading.precision, torch.finfo(torch.float32).eps)
    return (highest - lowest).clamp(max=WIDEST_RANGE) * _FLOAT32_NOISE + highest.abs() * step


def apart(one: Tensor, other: Tensor) -> Tensor:
    """Return the most that any margin differs, for each row. A model of labels may have shown new classes since."""
    classes = min(one.shape[1], other.shape[1])
    least, most = (one[:, :classes] - other[:, :classes]).nan_to_num().aminmax(dim=1)
    return most - least


def typical_range(scores: Tensor) -> float:
    return float((scores.amax(1) - scores.amin(1)).nan_to_num().clamp(max=WIDEST_RANGE).mean()) + 1e-12
