"""Run torchattacks' SPSA with jostle's engine."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from jostle.arrays import as_inputs, as_tensor
from jostle.attacks.protocol import Cohort, Reply, Search
from jostle.attacks.scores import spsa
from jostle.compat.attack import Attack
from jostle.errors import InputError, one_of, whole_number
from jostle.goals.aim import pick, rival_scores
from jostle.models.session import own_autograd
from jostle.models.torch_settings import own_settings
from jostle.threats import BallThreat

_STEPS = 100


class MarginalLoss(nn.Module):
    """The loss is the best other logit minus the label's."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = one_of("reduction", reduction, ("none", "sum", "mean"))

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        if logits.ndim != 2 or logits.shape[1] < 2:
            raise InputError(f"logits has shape {tuple(logits.shape)}. A margin needs (inputs, two classes or more).")
        margin = rival_scores(logits, targets.long()).amax(1) - pick(logits, targets.long())
        if self.reduction == "none":
            return margin
        return margin.sum() if self.reduction == "sum" else margin.mean()


class SPSA(Attack):
    """SPSA (Uesato et al. 2018) attacks in Linf without gradients. It has the interface of `torchattacks.SPSA`.

    Args:
        model: A module, or any function from a batch to class scores.
        eps: The radius, in [0, 1] units: a number, or a tensor that broadcasts against the inputs.
        delta: The size of a probe. Unset, it follows eps, and grows where the scores do not move.
        lr: Adam's rate. Unset, it follows eps, and falls during the run.
        nb_iter: The number of steps. Unset, it is 100, or more if `lr` is too small to cross the ball in 100.
        nb_sample: The number of pairs of probes for each step.
        max_batch_size: The most rows in one model call.
        early_stop: Stop on an input once it is fooled. Otherwise spend every step, and return the best point.
    """

    def __init__(
        self,
        model: Any,
        eps: Any = 0.3,
        delta: Any = None,
        lr: Any = None,
        nb_iter: int | None = None,
        nb_sample: int = 128,
        max_batch_size: int = 64,
        early_stop: bool = True,
    ) -> None:
        super().__init__("SPSA", model)
        self.eps, self._delta, self._lr, self._nb_iter = eps, delta, lr, nb_iter
        self.nb_sample, self.max_batch_size = nb_sample, max_batch_size
        self.loss_fn: Any = MarginalLoss(reduction="none")
        self.early_stop = early_stop
        self.supported_mode = ["default", "targeted"]

    @property
    def _radius(self) -> float:
        return min(1.0, float(as_tensor("eps", self.eps).max()))

    @property
    def delta(self) -> Any:
        return spsa.DELTA * self._radius if self._delta is None else self._delta

    @delta.setter
    def delta(self, value: Any) -> None:
        self._delta = value

    @property
    def lr(self) -> Any:
        return spsa.starting_rate(self.nb_iter) * self._radius if self._lr is None else self._lr

    @lr.setter
    def lr(self, value: Any) -> None:
        self._lr = value

    @property
    def nb_iter(self) -> int:
        if self._nb_iter is not None:
            return self._nb_iter
        return max(_STEPS, math.ceil(5 * self._radius / self._lr)) if self._lr and self._lr > 0 else _STEPS

    @nb_iter.setter
    def nb_iter(self, value: int | None) -> None:
        self._nb_iter = value

    def _settings(self) -> dict[str, Any]:
        derived = {f"_{name}": name for name in ("delta", "lr", "nb_iter")}
        return {derived.get(name, name): getattr(self, derived.get(name, name)) for name in vars(self)}

    @own_settings()
    def forward(self, images: Tensor, labels: Any = None) -> Tensor:
        """Attack values in [0, 1], with the model's flags as they are."""
        images = as_inputs(images).to(self.device)
        return self.spsa_perturb(images, self._labels_or_targets(images, labels))

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the value that the attack lowers, for each input."""
        value: Tensor = self.loss_fn(logits, labels)
        if value.shape != labels.shape:
            raise InputError("loss_fn must return one value for each input. Build it with reduction='none'.")
        return value if self.targeted else -value

    @own_settings()
    def linf_clamp_(self, dx: Tensor, x: Tensor, eps: Any) -> Tensor:
        """Limit the offset `dx` in place, to eps and so that x + dx lies in [0, 1]."""
        radius = torch.as_tensor(eps).to(dx)
        dx.detach().clamp_(-radius, radius).clamp_(-x.detach(), 1 - x.detach())
        return dx

    @own_settings()
    def spsa_perturb(self, x: Tensor, y: Any) -> Tensor:
        """Run the search itself. In a targeted mode, `y` holds the targets."""
        method = spsa.method(
            whole_number("nb_sample", self.nb_sample, 1),
            delta=_step_size("delta", self._delta, x),
            lr=_step_size("lr", self._lr, x),
            steps=whole_number("nb_iter", self.nb_iter, 0),
            _objective=self._objective,
        )
        result = self._run(method, x, y, self._threat(x, self.eps), self.max_batch_size, early_stop=self.early_stop)
        found: Tensor = result.adversarial
        return found

    @own_settings()
    def spsa_grad(self, images: Tensor, labels: Any, delta: Any, nb_sample: int, max_batch_size: int) -> Tensor:
        """Return an estimate of the gradient of `loss`, shaped like `images`."""
        size, pairs = _step_size("delta", delta, images), whole_number("nb_sample", nb_sample, 1)
        with own_autograd():
            gradient = torch.zeros_like(as_inputs(images), device=self.device)

        def estimate(cohort: Cohort) -> Search:
            clean = cohort.region.clean
            sizes = torch.as_tensor(size).to(clean).expand_as(clean)
            ascent = yield from spsa.estimate_gradient(cohort, clean, sizes, pairs, self._objective)
            gradient[cohort.index] = -ascent.to(gradient)

        method = replace(spsa.method(pairs), search=estimate, name="gradient")
        self._run(method, images, labels, self._threat(images, math.inf), max_batch_size, early_stop=False)
        return gradient

    def _threat(self, x: Tensor, eps: Any) -> BallThreat:
        finest = self._radius if self._delta is None else min(self._radius, float(torch.as_tensor(self._delta).min()))
        return self._unit_threat(as_inputs(x), eps, levels=self._levels if finest >= 1 / 255 else None)

    def _objective(self, reply: Reply, cohort: Cohort) -> Tensor:
        labels = cohort.labels.repeat_interleave(reply.scores.shape[1])
        return -self.loss(reply.scores.flatten(0, 1), labels).view_as(reply.margin)


def _step_size(name: str, value: Any, x: Tensor) -> Tensor | None:
    if value is None:
        return None
    size = as_tensor(name, value)
    if not (size.isfinite() & (size > 0)).all() or (size.ndim >= x.ndim and len(size) > 1):
        raise InputError(f"{name} is {value}. Pass a number above 0, or leave it unset to follow eps.")
    return size
