"""How a run moves in each norm. Steps and lengths are in radii."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.gradient.descent.rounds import DescentRound, Origin
from jostle.spaces import Ball
from jostle.spaces.l0 import L0Ball
from jostle.spaces.l2 import unit
from jostle.streams import Streams

_CLOSING_IN = 0.7  # the share of a far run in which its length falls to the best known
_NOISE_DENSITY, _NOISE_REACH = 0.5, 0.75  # of a far start in a sparse norm: the share of values, and of their room


@dataclass(frozen=True)
class Sight:
    """What one query showed."""

    step: Tensor
    length: Tensor
    slopes: Tensor
    fooled: Tensor
    shortfall: Tensor  # how much longer the step should be to end just past the boundary, as a share of its length
    found: Tensor  # the least length that has fooled the model
    progress: float  # through the run, from 0 to 1

    @property
    def cooling(self) -> float:
        return (1 + math.cos(math.pi * self.progress)) / 2


class Stepper(ABC):
    far = 1.0  # times the best known length, at which a far run begins

    def __init__(self, region: Ball, rules: DescentRound, known: Tensor, gap: Tensor, random: Streams) -> None:
        """`known` is the best known length, and `gap` the lead that the clean input lacks."""
        self._region, self._rules, self._known, self._gap, self._random = region, rules, known, gap, random
        self._drift = torch.zeros_like(region.clean)

    def far_start(self) -> Tensor:
        region, shape = self._region, self._region.clean.shape[1:]
        if region.sparse:
            corner = self._within_reach(region.room_along(self._random.signs(1, *shape)[:, 0].to(region.clean)))
            return corner * _NOISE_REACH * (self._random.uniform(*shape) < _NOISE_DENSITY)
        length = self.far * self._known
        return region.shrunk(region.in_radii(region.random_offset(self._random)) * self._each(length), length)

    @abstractmethod
    def after(self, sight: Sight, least: float) -> Tensor:
        """The next step. There is no use in its being shorter than `least`."""

    def _closing_in(self, sight: Sight) -> Tensor | None:
        if self._rules.origin is not Origin.FAR or sight.progress >= _CLOSING_IN:
            return None
        return self._known * math.pow(self.far, 1 - sight.progress / _CLOSING_IN)

    def _within_reach(self, step: Tensor) -> Tensor:
        """Bounds may be far wider than any change that is needed."""
        return step.clamp(-self._each(self._known), self._each(self._known))

    def _each(self, values: Tensor) -> Tensor:
        return spread_over(values, self._drift)


class _Projected(Stepper):
    """Steps with momentum, on a ball whose radius follows the boundary (as in DDN and FMN)."""

    momentum, size = 0.6, 0.6

    def after(self, sight: Sight, least: float) -> Tensor:
        opening = self._rules.origin is Origin.CLEAN
        most = (0.5 if opening else 0.1) * sight.cooling + 0.005
        length = self._closing_in(sight)
        length = sight.length * (1 + (0.7 * sight.shortfall).clamp(-most, most)) if length is None else length
        length = length.clamp(min=least)
        self._drift = self._drift.mul_(self.momentum).add_(unit(sight.slopes))
        size = self.size * (5 / 3 if self._rules.origin is Origin.FAR else 1 / 3 if self._rules.last else 1)
        resized = sight.step * self._each(length / sight.length)
        ahead = resized.add_(self._move(sight, length), alpha=size * (sight.cooling + 0.005))
        return self._region.shrunk(ahead, length)

    @abstractmethod
    def _move(self, sight: Sight, length: Tensor) -> Tensor: ...

    def _unblocked(self, sight: Sight) -> Tensor:
        """The drift, but for values that it pushes against their bounds."""
        return (self._region.room_along(self._drift) - sight.step).sign_().abs_().mul_(self._drift)


class _InBox(_Projected):
    far, momentum = 2.0, 0.5

    def _move(self, sight: Sight, length: Tensor) -> Tensor:
        return self._drift.sign() * self._each(length)


class _OnSphere(_Projected):
    far, momentum = 4.0, 0.7

    def _move(self, sight: Sight, length: Tensor) -> Tensor:
        return self._drift * self._each(length / self._region.norm(self._unblocked(sight)).clamp(min=1e-6))


class _OnDiamond(_Projected):
    momentum, size = 0.5, 3.0

    def _move(self, sight: Sight, length: Tensor) -> Tensor:
        return self._drift * self._each(_largest(sight.step) / _largest(self._unblocked(sight)).clamp(min=1e-6))


class _Penalised(Stepper):
    """For far runs in L1. A price on each change rises while the model is fooled, and falls otherwise (as in PDPGD)."""

    def after(self, sight: Sight, least: float) -> Tensor:
        if not sight.progress:
            self._drift, self._energy = sight.slopes.clone(), sight.slopes.square()
            self._price = 0.1 * self._gap / self._known
            self._width = self._within_reach(self._region.headroom[1] - self._region.headroom[0])
        self._drift.lerp_(sight.slopes, 0.3)
        self._energy.lerp_(sight.slopes.square(), 0.1)
        excess = (sight.length / self._known).log().clamp(min=0)
        rise = torch.where(sight.fooled, 1 + 0.2 * excess, -1)
        self._price = self._price * torch.exp((0.12 + 0.28 * sight.cooling) * rise)
        price = self._each(self._price)
        rate = self._width * (0.5 * sight.cooling + 0.025) / self._energy.sqrt().add_(price + 1e-30)
        ahead = torch.addcmul(sight.step, rate, self._drift)
        return self._region.bounded(ahead.abs().sub_(rate * price).clamp_(min=0).copysign_(ahead))


class _Swapping(Stepper):
    """For L0: the pixels that promise most by the mean of recent gradients, with some chance, each at a corner."""

    far = 15.0

    def after(self, sight: Sight, least: float) -> Tensor:
        region = self._region
        assert isinstance(region, L0Ball)
        pixel = 1 / region.count
        if not sight.progress:
            self._drift, self._length = unit(sight.slopes), sight.length
        self._drift.lerp_(unit(sight.slopes), 0.1 + 0.4 * sight.cooling)
        shorter = sight.length * (1 + 0.7 * sight.shortfall.clamp(max=0))
        longer = self._length * (1 + 0.5 * sight.shortfall.clamp(0, 0.6)) + pixel / 2
        length = torch.minimum(torch.where(sight.fooled, shorter, longer), sight.found - pixel)
        closing_in = self._closing_in(sight)
        self._length = (length if closing_in is None else closing_in).clamp(min=least).maximum(pixel)
        chance = self._random.uniform(*region.clean.shape[1:]).sub_(0.5).mul_(0.7 * sight.cooling).add_(1)
        loyalty = region.occupied(sight.step).mul_(0.2).add_(1)
        return region.best_step(self._drift * chance * loyalty, self._length)

    def _within_reach(self, step: Tensor) -> Tensor:
        return step


def stepper_for(region: Ball, rules: DescentRound) -> type[Stepper]:
    if region.name == "l1":
        return _Penalised if rules.origin is Origin.FAR else _OnDiamond
    return {"linf": _InBox, "l2": _OnSphere, "l0": _Swapping}[region.name]


def _largest(values: Tensor) -> Tensor:
    return values.flatten(1).abs().amax(1)
