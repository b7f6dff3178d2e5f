"""In FGSM, BIM, PGD and PGDL2, every input takes every step, and the last point is returned.

They make training data, so they go around the engine, which would check, retire and verify inputs in further passes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.arrays import as_inputs, as_labels, as_tensor, spread_over
from jostle.compat.attack import Attack
from jostle.compat.refusals import no_gradient, number_within, warn_of_unattacked_inputs
from jostle.errors import InputError, whole_number
from jostle.goals import Aim
from jostle.goals.answers import ReplyForm
from jostle.models.gradients.backward import NO_PATH, input_gradient
from jostle.models.gradients.source import NoGradient
from jostle.models.replies.labels import ClassLabels
from jostle.models.replies.parts import parts_of
from jostle.models.replies.reader import ScoreReader
from jostle.models.session import own_autograd
from jostle.models.torch_settings import own_settings
from jostle.spaces import Ball

_STUCK = 1e-3  # An input is stuck if it moves by less than this share of a full step.
_SHORTEST = 1e-18  # The square of a shorter length would underflow in float32.
_UNDERFLOWING_LEAD = 70  # At this lead in logits, the rivals share a probability of 4e-31, which float32 soon loses.


class _CrossEntropy:
    """This is a batch's mean loss. `labels` are class indices, or rows of class probabilities, as mixup makes."""

    def __init__(self, model: Callable[[Tensor], Any], x: Tensor, labels: Any) -> None:
        self._model, self._clean = model, x
        self._labels = _indices_or_probabilities(labels, len(x)).to(x.device, copy=True)
        self._gives_logits = False  # If true, the model returns a bare tensor of logits, which needs no reading.
        self.scores: Tensor | None = None  # These were the scores at the last points.

    def gradient(self, points: Tensor) -> Tensor:
        """The gradient may hold NaN. The batch is never split, since batch norm may be training."""
        batch = points.detach().requires_grad_()
        with torch.enable_grad():
            reply = self._model(batch.to(self._clean.dtype).view_as(self._clean))
            scores = reply if self._gives_logits else self._read(reply)
            loss = self._loss(scores)
        self.scores = scores.detach()
        gradient = input_gradient(loss, batch)
        if gradient is None:
            raise NoGradient(NO_PATH)
        return gradient

    def _read(self, reply: Any) -> Tensor:
        """Read each reply afresh, since an untrained model's logits can pass for probabilities."""
        reader = ScoreReader(None, 0, None, ReplyForm())
        parts = parts_of(reply, len(self._labels), ClassLabels())
        reader.scores_in(parts, self._labels if self._labels.ndim == 1 else self._labels.argmax(1))
        scores = reader.read(parts).scores
        _require_classes(self._labels, scores.shape[1])
        self._gives_logits = scores is reply
        return scores.to(self._labels.device)

    def _loss(self, scores: Tensor) -> Tensor:
        labels = self._labels
        lowest, highest = scores.detach().aminmax()
        if labels.ndim == 2 or highest.item() - lowest.item() < _UNDERFLOWING_LEAD:
            return F.cross_entropy(scores, labels)
        odds = Aim.LEAVE.log_odds(scores, labels)  # Their gradient has the same direction.
        return torch.where(odds < -_UNDERFLOWING_LEAD, odds, F.cross_entropy(scores, labels, reduction="none")).mean()


def _indices_or_probabilities(labels: Any, count: int) -> Tensor:
    given = as_tensor("labels", labels)
    in_rows = given.is_floating_point() and given.ndim == 2 and len(given) == count and given.shape[1] > 1
    return given if in_rows and ((given > 0) & (given < 1)).any() else as_labels("labels", given, count)


def _require_classes(labels: Tensor, classes: int) -> None:
    if labels.ndim == 2 and labels.shape[1] != classes:
        raise InputError(f"labels has probabilities for {labels.shape[1]} classes, but the model has {classes}.")
    if labels.ndim == 1 and labels.max() >= classes:
        raise InputError(f"labels holds class {int(labels.max())}, but the model has {classes} classes.")


def _plainly_rounded(region: Ball, eps: Tensor) -> Ball:
    """A region's edges are rounded inward. Ties in max-pooling would turn that last bit into other steps."""
    radius = torch.where(eps.isinf().to(region.radius.device), region.radius, eps.to(region.radius))
    low, high = (region.clean - radius).clamp_(min=0), (region.clean + radius).clamp_(max=1)
    return replace(region, radius=radius, low=low, high=high)


class _FixedSteps(Attack):
    """The steps are in Linf and start from the input itself, unless a subclass says otherwise."""

    _norm: ClassVar[str] = "linf"
    alpha: Any
    steps: Any

    def __init__(self, name: str, model: Any, eps: Any) -> None:
        super().__init__(name, model)
        self.eps = eps
        self.supported_mode = ["default", "targeted"]

    @own_settings()
    def forward(self, images: Tensor, labels: Any = None) -> Tensor:
        """Attack values in [0, 1], with the model's flags as they are."""
        x = as_inputs(images).to(self.device)
        threat = self._unit_threat(x, self.eps, self._norm, self._levels)
        if not len(x):
            return x.clone()
        with own_autograd(), self._standardising():
            labels = self._labels_or_targets(x, labels)
            labels = self._scores(x).argmax(1) if labels is None else labels
            loss = _CrossEntropy(self.get_logits, x, labels)
            region = threat.around(x, torch.arange(len(x)))
            try:
                last = self._last_point(_plainly_rounded(region, threat.eps), loss)
            except NoGradient as error:
                raise no_gradient(self.attack, error) from error
            return region.project(last).to(x.dtype).view_as(x)

    def _last_point(self, region: Ball, loss: _CrossEntropy) -> Tensor:
        steps, size = self._schedule(region)
        point = self._start(region)
        stuck = torch.ones(len(point), dtype=torch.bool, device=point.device)
        for _ in range(steps):
            gradient = loss.gradient(point)
            direction = self._direction(gradient)
            if stuck.any():
                stuck &= region.norm(direction) < _STUCK
            point = self._pull_in_(region, torch.addcmul(point, direction, size, value=-1 if self.targeted else 1))
        if loss.scores is not None and stuck.any():
            untrained = (loss.scores == loss.scores[:, :1]).all()  # This happens when the last layer starts at zero.
            if stuck.all() and not gradient.nan_to_num().any() and not untrained:
                raise no_gradient(self.attack)
            warn_of_unattacked_inputs(self.attack)
        return point

    def _schedule(self, region: Ball) -> tuple[int, Tensor]:
        """Return the number of steps, and their size."""
        return whole_number("steps", self.steps, 0), region.clean.new_tensor(number_within("alpha", self.alpha, 0))

    def _start(self, region: Ball) -> Tensor:
        return region.clean.clone()

    def _direction(self, gradient: Tensor) -> Tensor:
        return gradient.sign()  # The sign of NaN is 0.

    def _pull_in_(self, region: Ball, points: Tensor) -> Tensor:
        """Work in place, since new tensors would take much of a small model's time."""
        return points.clamp_(region.low, region.high)


class FGSM(_FixedSteps):
    """Take one step of eps along the sign of the gradient (Goodfellow et al. 2015), as `torchattacks.FGSM` does."""

    def __init__(self, model: Any, eps: Any = 8 / 255) -> None:
        super().__init__("FGSM", model, eps)

    def _schedule(self, region: Ball) -> tuple[int, Tensor]:
        return 1, region.radius


class BIM(_FixedSteps):
    """Take signed steps of `alpha` from the input (Kurakin et al. 2017), as `torchattacks.BIM` does.

    With `steps=0`, their number follows eps by the paper's rule.
    """

    def __init__(self, model: Any, eps: Any = 8 / 255, alpha: float = 2 / 255, steps: int = 10) -> None:
        super().__init__("BIM", model, eps)
        self.alpha, self.steps = alpha, steps
        if steps == 0:
            grey_levels = 255 * min(1.0, float(as_tensor("eps", eps).max()))
            self.steps = max(1, int(min(grey_levels + 4, 1.25 * grey_levels)))


class PGD(_FixedSteps):
    """Take signed steps of `alpha` from a random point within eps (Madry et al. 2018), as `torchattacks.PGD` does."""

    def __init__(
        self, model: Any, eps: Any = 8 / 255, alpha: float = 2 / 255, steps: int = 10, random_start: bool = True
    ) -> None:
        super().__init__("PGD", model, eps)
        self.alpha, self.steps, self.random_start = alpha, steps, random_start

    def _start(self, region: Ball) -> Tensor:
        if not self.random_start:
            return super()._start(region)
        noise = torch.addcmul(-region.radius, torch.rand_like(region.clean), 2 * region.radius)
        return noise.add_(region.clean).clamp_(0, 1)


class PGDL2(_FixedSteps):
    """Run PGD in L2, as `torchattacks.PGDL2` does. `eps_for_division` is added to the length of each gradient."""

    _norm = "l2"

    def __init__(
        self,
        model: Any,
        eps: Any = 1.0,
        alpha: float = 0.2,
        steps: int = 10,
        random_start: bool = True,
        eps_for_division: float = 1e-10,
    ) -> None:
        super().__init__("PGDL2", model, eps)
        self.alpha, self.steps, self.random_start = alpha, steps, random_start
        self.eps_for_division = eps_for_division

    def _start(self, region: Ball) -> Tensor:
        if not self.random_start:
            return super()._start(region)
        bearing = region.steepest(torch.randn_like(region.clean))
        distance = torch.rand(len(bearing), dtype=bearing.dtype, device=bearing.device)
        return torch.addcmul(region.clean, bearing, spread_over(distance, bearing)).clamp_(0, 1)

    def _direction(self, gradient: Tensor) -> Tensor:
        gradient = gradient.nan_to_num(0, 0, 0)
        length = gradient.flatten(1).norm(dim=1) + number_within("eps_for_division", self.eps_for_division, 0)
        return gradient.div_(spread_over(length.clamp_(min=_SHORTEST), gradient))

    def _pull_in_(self, region: Ball, points: Tensor) -> Tensor:
        """Apply the ball and then the bounds, as torchattacks does. The region's own order gives other points."""
        offset = points.sub_(region.clean)
        excess = spread_over(region.length(offset).clamp(min=1), offset)
        return offset.mul_((region.radius > 0) / excess).add_(region.clean).clamp_(0, 1)
