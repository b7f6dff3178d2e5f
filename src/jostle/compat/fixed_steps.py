"""FGSM, BIM, PGD and PGDL2: every input takes every step, and the last point is returned.

They make training data, so they go around the engine, which would check, retire and verify inputs in further passes.
"""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from jostle.arrays import as_inputs, as_tensor, spread_over
from jostle.compat.attack import Attack
from jostle.compat.cross_entropy import CrossEntropy
from jostle.compat.refusals import no_gradient, number_within, warn_of_unattacked_inputs
from jostle.errors import whole_number
from jostle.models.gradients.source import NoGradient
from jostle.models.session import own_autograd
from jostle.models.torch_settings import own_settings
from jostle.spaces import Ball

_FEEBLE = 1e-3  # of a full step
_SHORTEST = 1e-18  # of the lengths whose squares float32 can hold


def _plainly_rounded(region: Ball, eps: Tensor) -> Ball:
    """A region's edges are rounded inward. Ties in max-pooling would turn that last bit into other steps."""
    radius = torch.where(eps.isinf().to(region.radius.device), region.radius, eps.to(region.radius))
    low, high = (region.clean - radius).clamp_(min=0), (region.clean + radius).clamp_(max=1)
    return replace(region, radius=radius, low=low, high=high)


class _FixedSteps(Attack):
    """In Linf, from the input itself, unless a subclass says otherwise."""

    _norm: ClassVar[str] = "linf"
    alpha: Any
    steps: Any

    def __init__(self, name: str, model: Any, eps: Any) -> None:
        super().__init__(name, model)
        self.eps = eps
        self.supported_mode = ["default", "targeted"]

    @own_settings()
    def forward(self, images: Tensor, labels: Any = None) -> Tensor:
        """The attack, on values in [0, 1], with the model's flags as they are."""
        x = as_inputs(images).to(self.device)
        threat = self._unit_threat(x, self.eps, self._norm, self._levels)
        if not len(x):
            return x.clone()
        with own_autograd(), self._standardising():
            labels = self._labels_or_targets(x, labels)
            labels = self._scores(x).argmax(1) if labels is None else labels
            loss = CrossEntropy(self.get_logits, x, labels)
            region = threat.around(x, torch.arange(len(x)))
            try:
                last = self._last_point(_plainly_rounded(region, threat.eps), loss)
            except NoGradient as error:
                raise no_gradient(self.attack, error) from error
            return region.project(last).to(x.dtype).view_as(x)

    def _last_point(self, region: Ball, loss: CrossEntropy) -> Tensor:
        steps, size = self._schedule(region)
        point = self._start(region)
        stuck = torch.ones(len(point), dtype=torch.bool, device=point.device)
        for _ in range(steps):
            gradient = loss.gradient(point)
            direction = self._direction(gradient)
            if stuck.any():
                stuck &= region.norm(direction) < _FEEBLE
            point = self._pull_in_(region, torch.addcmul(point, direction, size, value=-1 if self.targeted else 1))
        if loss.scores is not None and stuck.any():
            untrained = (loss.scores == loss.scores[:, :1]).all()  # as when the last layer starts at zero
            if stuck.all() and not gradient.nan_to_num().any() and not untrained:
                raise no_gradient(self.attack)
            warn_of_unattacked_inputs(self.attack)
        return point

    def _schedule(self, region: Ball) -> tuple[int, Tensor]:
        """The number of steps, and their size."""
        return whole_number("steps", self.steps, 0), region.clean.new_tensor(number_within("alpha", self.alpha, 0))

    def _start(self, region: Ball) -> Tensor:
        return region.clean.clone()

    def _direction(self, gradient: Tensor) -> Tensor:
        return gradient.sign()  # which is 0 for NaN

    def _pull_in_(self, region: Ball, points: Tensor) -> Tensor:
        """In place: on a small model, new tensors would take much of the time."""
        return points.clamp_(region.low, region.high)


class FGSM(_FixedSteps):
    """One step of eps along the sign of the gradient (Goodfellow et al. 2015), as `torchattacks.FGSM`."""

    def __init__(self, model: Any, eps: Any = 8 / 255) -> None:
        super().__init__("FGSM", model, eps)

    def _schedule(self, region: Ball) -> tuple[int, Tensor]:
        return 1, region.radius


class BIM(_FixedSteps):
    """Signed steps of `alpha` from the input (Kurakin et al. 2017), as `torchattacks.BIM`.

    With `steps=0`, their number follows eps by the paper's rule.
    """

    def __init__(self, model: Any, eps: Any = 8 / 255, alpha: float = 2 / 255, steps: int = 10) -> None:
        super().__init__("BIM", model, eps)
        self.alpha, self.steps = alpha, steps
        if steps == 0:
            grey_levels = 255 * min(1.0, float(as_tensor("eps", eps).max()))
            self.steps = max(1, int(min(grey_levels + 4, 1.25 * grey_levels)))


class PGD(_FixedSteps):
    """Signed steps of `alpha` from a random point within eps (Madry et al. 2018), as `torchattacks.PGD`."""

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
    """PGD in L2, as `torchattacks.PGDL2`. `eps_for_division` is added to the length of each gradient."""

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
        """The ball first and the bounds second, as in torchattacks. The region's own order gives other points."""
        offset = points.sub_(region.clean)
        excess = spread_over(region.length(offset).clamp(min=1), offset)
        return offset.mul_((region.radius > 0) / excess).add_(region.clean).clamp_(0, 1)
