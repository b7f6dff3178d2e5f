"""The first query about each input, which says whether it needs an attack at all."""

import math

import torch
from torch import Tensor

from jostle.engine.meter import QueryMeter
from jostle.engine.outcomes import Outcomes, Status
from jostle.engine.rounding import note_clean_replies
from jostle.errors import InputError, ModelError
from jostle.goals.aim import leads
from jostle.goals.answers import Answers
from jostle.models.gradients.source import widened
from jostle.models.replies.parts import Parts, joined
from jostle.threats import Threat

_LEAST_FOR_EXTREMES = 5  # A budget of this size has room for two more queries.


def open_outcomes(
    meter: QueryMeter, threat: Threat, clean: Tensor, truth: Tensor | None, targets: Tensor | None, budget: int
) -> None:
    """Score the clean inputs. Without the truth, the predictions serve."""
    outcomes, reader = meter.outcomes, meter.oracle.reader
    known = [labels for labels in (truth, targets) if labels is not None and labels.ndim == 1]
    reader.reading.classes = max([reader.reading.classes, *(int(labels.max()) + 1 for labels in known)])
    parts = meter.outputs(torch.arange(len(clean), device=clean.device), clean)
    if reader.needs_more(reader.scores_in(parts, truth)) and budget >= _LEAST_FOR_EXTREMES:
        reader.read(joined([parts, _at_the_extremes(meter, threat, clean[:1])]))
    answers = reader.read(parts)
    meter.goal.require_fit(answers)
    _require_classes("y", truth, answers)
    _require_classes("target", targets, answers)
    settle_clean(meter, [answers], truth, targets)
    note_clean_replies(meter.oracle.state, reader.scores_in(parts), outcomes.clean_scores)
    usable = ~outcomes.clean_scores[:, 0].isnan()
    outcomes.errors += ~usable
    outcomes.status[usable] = Status.OPEN
    outcomes.status[outcomes.margin > 0] = Status.WRONG
    outcomes.distance[outcomes.margin > 0] = 0


def settle_clean(meter: QueryMeter, draws: list[Answers], truth: Tensor | None, targets: Tensor | None) -> None:
    """Fill in all that follows from the clean replies. For a random model, that is the mean of several."""
    outcomes, goal = meter.outcomes, meter.goal
    device = outcomes.index.device
    if truth is None:
        truth = torch.stack([goal.predictions(answers) for answers in draws]).cpu().mode(0).values
    outcomes.truth = truth.to(device, copy=True)
    outcomes.reference = outcomes.truth.clone() if targets is None else targets.to(device, copy=True)
    outcomes.labels = goal.labels(outcomes.reference).clone()
    every = [goal.scores(answers, outcomes.reference) for answers in draws]
    scores = torch.stack([widened(scores, every[-1].shape[1]) for scores in every]).nanmean(0)
    outcomes.clean_scores = scores
    outcomes.clean_right = torch.stack([goal.is_right(answers, outcomes.truth) for answers in draws]).float().mean(0)
    outcomes.clean_abstained = torch.stack([goal.abstentions(answers) for answers in draws]).float().mean(0)
    outcomes.margin = goal.aim.margin(scores, outcomes.labels).nan_to_num(-math.inf)
    outcomes.answer = scores.nan_to_num().argmax(1)
    outcomes.lead = leads(scores, outcomes.labels)


def sort_out(meter: QueryMeter) -> None:
    """Say which inputs an evaluation attacks. A wrong answer needs no attack, whatever the target."""
    outcomes = meter.outcomes
    never_right = outcomes.clean_right + outcomes.clean_abstained == 0
    wrong = never_right if meter.oracle.state.random else never_right | (outcomes.margin > 0)
    status = torch.where(wrong, Status.WRONG, Status.OPEN)
    if meter.goal.targeted:
        status[outcomes.reference == outcomes.truth] = Status.LEFT_OUT
    outcomes.status = torch.where(outcomes.usable, status, Status.ERROR)
    outcomes.distance = torch.where(outcomes.status == Status.WRONG, 0, math.inf).double()


def require_usable(outcomes: Outcomes) -> None:
    if not outcomes.usable.any():
        raise ModelError(
            "The model returned NaN or infinity for every clean input, so there is nothing to attack. "
            "Check its weights, its precision, and the range of x."
        )


def _at_the_extremes(meter: QueryMeter, threat: Threat, first: Tensor) -> Parts:
    """Ask about the lowest and the highest input, whose replies show the range of an output."""
    region = threat.around(first, meter.outcomes.index[:1])
    lowest = torch.where(region.floor.isfinite(), region.floor, region.low)
    highest = torch.where(region.ceiling.isfinite(), region.ceiling, region.high)
    points = region.limit_probes_(torch.stack([lowest, highest], 1)).to(first.dtype).view(2, *first.shape[1:])
    return meter.outputs(meter.outcomes.index.new_zeros(2), points)


def _require_classes(name: str, labels: Tensor | None, answers: Answers) -> None:
    classes = answers.scores.shape[1]
    if labels is not None and labels.ndim == 1 and labels.max() >= classes:
        raise InputError(
            f"{name} holds class {int(labels.max())}, but the model has {classes} classes. "
            f"Number them from 0 to {classes - 1}, in the model's order."
        )
