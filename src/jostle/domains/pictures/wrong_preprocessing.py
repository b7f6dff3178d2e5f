"""Notice a model that expects its pictures prepared in a way that they were not."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.domains.pictures.transforms.threat import canvas_of
from jostle.engine.meter import QueryMeter
from jostle.errors import InputError, ModelError
from jostle.evaluation.context import StageContext
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, first_said
from jostle.evaluation.stage import Diagnostic
from jostle.models.card import card_of

_MOST_INPUTS = 64
_GOOD, _POOR = 0.9, 0.45  # Between these clean accuracies, stronger contrast must help before more is tried.
_CONTRAST_GAIN, _FAR_BETTER = 0.08, 0.2
_LEAST_INPUTS_GAINED = 4
_LEAST_BUDGET = 100

# These are means and standard deviations for pixels from 0 to 1, by the number of channels.
_STATISTICS: dict[int, list[tuple[tuple[float, ...], tuple[float, ...]]]] = {
    3: [
        ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet
        ((0.491, 0.482, 0.447), (0.247, 0.243, 0.262)),  # CIFAR-10
        ((0.5,), (0.5,)),
    ],
    1: [((0.1307,), (0.3081,)), ((0.5,), (0.5,))],  # MNIST first
}


@dataclass
class Preprocessing(Measurement):
    better_preprocessing: str = first_said()  # This is the evidence in words.

    holds_at_every_radius = True


def _probe(context: StageContext) -> None:
    card, batch = card_of(context.oracle.model), context.batch
    is_declared = context.oracle.options.standardise or card.resize or card.takes_bytes
    if not batch.number and batch.truth is not None and not is_declared:
        context.measured[Preprocessing].better_preprocessing = _better_preprocessing(context)


def _better_preprocessing(context: StageContext) -> str:
    """Name a usual preparation under which the model is far more accurate, if any. The trials leave the bounds."""
    x, outcomes, threat = context.x, context.outcomes, canvas_of(context.threat)
    meter = QueryMeter(context.oracle, context.plan.goal, outcomes)  # The trials are pictures, whatever the threat.
    axis = _channel_axis(x)
    if axis is None or context.plan.budget < _LEAST_BUDGET or threat.standardised or not threat.upper.isfinite().all():
        return ""
    rows = torch.linspace(0, len(x) - 1, min(_MOST_INPUTS, len(x)), device=x.device).long()
    top = float(threat.upper.max())
    pixels = x[rows].float() / top

    def accuracy(values: Tensor) -> float:
        try:
            answers = meter.answers(rows, values)
        except (InputError, ModelError):  # It may refuse what is out of its range.
            return 0
        return float(context.plan.goal.is_right(answers, outcomes.truth[rows]).float().mean())

    given = float(outcomes.clean_right[rows].mean())
    if given >= _GOOD:
        return ""
    if given >= _POOR:
        region = threat.around(x[rows], outcomes.index[rows])
        stretched = region.limit_probes_(((2 * pixels - 0.5) * top)[:, None].to(region.clean))[:, 0]
        if accuracy(stretched.to(x.dtype)) < given + _CONTRAST_GAIN:
            return ""
    found = {name: accuracy(prepare(pixels)) for name, prepare in _preparations(pixels, axis, top).items()}
    best = max(found, key=lambda name: found[name])
    if found[best] - given < max(_FAR_BETTER, _LEAST_INPUTS_GAINED / len(rows)):
        return ""
    return f"With {best}, accuracy on {len(rows)} clean inputs rises from {given:.0%} to {found[best]:.0%}."


def _channel_axis(x: Tensor) -> int | None:
    if x.ndim != 4 or not x.is_floating_point():
        return None
    return next((axis for axis in (1, 3) if x.shape[axis] in _STATISTICS and x.shape[2] > 4), None)


def _preparations(pixels: Tensor, axis: int, top: float) -> dict[str, Callable[[Tensor], Tensor]]:
    along = [-1 if other == axis else 1 for other in range(4)]

    def standardiser(mean: tuple[float, ...], std: tuple[float, ...]) -> Callable[[Tensor], Tensor]:
        return lambda values: (values - values.new_tensor(mean).view(along)) / values.new_tensor(std).view(along)

    found = {
        f"mean {','.join(map(str, mean))} and std {','.join(map(str, std))}": standardiser(mean, std)
        for mean, std in _STATISTICS[pixels.shape[axis]]
    }
    other_top = 1 if top > 1 else 255
    found[f"pixels from 0 to {other_top}"] = lambda values: values * other_top
    if pixels.shape[axis] == 3:
        found["red and blue swapped"] = lambda values: values.flip(axis) * top
    return found


def finding(facts: Facts) -> Finding | None:
    if not (better := facts.measured[Preprocessing].better_preprocessing):
        return None
    summary = f"The model seems to expect its pictures prepared in another way. {better}"
    advice = "Prepare them so. For image files and 8-bit data, --mean, --std and --bounds do that."
    return Finding("wrong_preprocessing", "inconclusive", summary, advice)


DIAGNOSTIC = Diagnostic(finding, probe=_probe)
