"""Measure whether a gradient from past a defence, or from the scores inside the model, differs from the model's own."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from jostle.attacks.protocol import Cohort, Method, Search
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.slopes import near_the_input
from jostle.evaluation.diagnostics.zero_gradient import FAILING_SHARE
from jostle.evaluation.measurements import Measurement, PerInput, anywhere, highest, per_input, widespread
from jostle.models.gradients.bpda import ALL_MEMBERS, OUTPUT, View

_INPUTS = 32
# Two gradients count as the same, or as identical, if these shares of their signs agree.
_SAME, _IDENTICAL = 0.9, 0.995


@dataclass
class BorrowedGradients(Measurement):
    bpda_agreement: PerInput = per_input()  # In this share of its signs, BPDA's gradient is the model's own.
    inner_agreement: PerInput = per_input()  # This is the same for the sum of the class scores inside the model.
    members: int = highest()  # The model has so many sets of such scores.
    borrowed_gradient_holds: bool = anywhere()  # One from inside the model, or a surrogate's, has earned trust.
    has_steps: bool = anywhere()  # A coarse step, such as `sign`, lies between the input and the scores.
    steps_defy_gradients: bool = anywhere()  # No gradient through those steps predicted the model's replies.


def differs(agreement: PerInput, own_is_suspect: bool) -> bool:
    """Where the model's own gradient is suspect, any difference is worth a try."""
    same = _IDENTICAL if own_is_suspect else _SAME
    return bool(widespread(agreement, lambda share: share < same, FAILING_SHARE))


def compare_with_borrowed(context: StageContext, signs: dict[int, Tensor]) -> None:
    """`signs` holds those of the model's own gradient, by row."""
    borrowed = context.measured[BorrowedGradients]
    borrowed.bpda_agreement = _agreement(context, OUTPUT, signs)
    borrowed.inner_agreement = _agreement(context, ALL_MEMBERS, signs)
    borrowed.members, borrowed.has_steps = context.bpda.members, context.bpda.has_steps


def _agreement(context: StageContext, view: View, signs: dict[int, Tensor]) -> PerInput:
    """Return the share of signs in which a view's gradient is the model's own, at the same points."""
    found = PerInput()

    def compare(cohort: Cohort) -> Search:
        reply = yield near_the_input(cohort)
        gradient = (reply.gradient * (cohort.region.radius > 0)).sign()
        theirs = torch.stack([signs.get(row, torch.zeros_like(gradient[0])) for row in cohort.rows.tolist()])
        same = (gradient == theirs).flatten(1).float().mean(1)
        found.update(context.outcomes.by_input(cohort.rows, torch.where(gradient.flatten(1).any(1), same, torch.nan)))

    guidance = replace(launch.bpda_guidance(context, view), probing=True)
    launch.probe(context, guidance, Method(compare), context.survivors[:_INPUTS], context.spare)
    return found
