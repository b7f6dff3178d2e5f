"""Set aside the survivors that are far out of reach, on a model where plain PGD gets nearly all there is to gain.

That is tested and not assumed. The close calls, and a spread of the others, get a much stronger run than PGD. If it
gains clearly more on any of them, the model counts as curved, and no input is set aside.
"""

import torch
from torch import Tensor

from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.borrowed_gradients import BorrowedGradients
from jostle.evaluation.diagnostics.misleading_gradient import GradientGains
from jostle.evaluation.symptoms import symptoms_of

_FAR = 1.0  # An input is far if its margin is over so many usual gains.
_STEEPER = 1.25  # A rival class may gain so many times the most that any was seen to gain.
_LEAP = 0.25  # The model is curved if the stronger run adds this share of a usual gain.
_SENTINELS = 8
_USUAL_QUANTILE = 0.75
_LINEAR_RATIOS = 0.5, 2.0  # A short step gains between these multiples of what a sound gradient promised.


def usual_gains(context: StageContext, rows: Tensor) -> Tensor:
    """Return what an attack can be expected to gain. One that failed on an input says nothing, so others count too."""
    gained = context.meter.gained(rows).nan_to_num(0, 0, 0)
    return gained.clamp(min=gained.quantile(_USUAL_QUANTILE))


def rows_to_try(context: StageContext, usual: Tensor) -> Tensor:
    """Return the close calls, the inputs whose gradient is in doubt, and a spread of the rest.

    `usual` has the usual gain of each survivor.
    """
    rows = context.survivors
    if _is_in_doubt(context):
        return rows
    ratios, (low, high) = context.measured[GradientGains].finite_difference_ratio, _LINEAR_RATIOS
    is_sound = [low < ratios.get(index, 0) < high for index in context.outcomes.index[rows].tolist()]
    is_far = rows.new_tensor(is_sound, dtype=torch.bool) & (-context.outcomes.margin[rows] > _FAR * usual)
    return torch.cat([rows[~is_far], sentinels(rows[is_far])]).sort().values


def note_the_trial(context: StageContext, margins_before: Tensor, usual: Tensor, rows: Tensor) -> None:
    """`rows` survived plain PGD, and had these margins and usual gains then."""
    leaps = context.outcomes.margin[rows] - margins_before > _LEAP * usual
    context.notes.is_nearly_linear = not (_is_in_doubt(context) or bool(leaps.any()))


def sentinels(rows: Tensor) -> Tensor:
    """Return a few rows, spread evenly, that get the whole search on behalf of the others."""
    return rows[:: max(1, len(rows) // _SENTINELS)][:_SENTINELS]


def pairs_in_reach(behind: Tensor, gained: Tensor) -> Tensor:
    """Tell which rivals might catch up from so far behind, given what rivals have gained so far."""
    return ~(behind > _STEEPER * gained.max())  # A gain that is not a number keeps every pair.


def _is_in_doubt(context: StageContext) -> bool:
    symptoms = symptoms_of(context)
    has_symptoms = symptoms.gradient_is_suspect() or symptoms.scores_mislead() or symptoms.needs()
    is_rough = context.oracle.state.random or context.measured[BorrowedGradients].has_steps
    return not context.schedule.sets_far_inputs_aside or bool(has_symptoms) or is_rough
