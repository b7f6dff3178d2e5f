"""A stepper moves a run in one kind of ball. Steps and lengths are in radii."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.gradient.descent.rounds import DescentRound, DescentStart
from jostle.spaces import Ball
from jostle.spaces.l0 import L0Ball
from jostle.spaces.l2 import L2Ball, unit
from jostle.spaces.linf import LinfBall
from jostle.streams import Streams

_CLOSING_IN = 0.7  # A far run's length falls to the best known within this share of its steps.
# In a sparse norm, a far start changes this share of the values, by this share of their room.
_NOISE_DENSITY, _NOISE_REACH = 0.5, 0.75


@dataclass(frozen=True)
class Observation:
    """An observation holds what one query showed."""

    step: Tensor
    length: Tensor
    slopes: Tensor
    fooled: Tensor
    shortfall: Tensor  # The step should be longer by this share, to end just past the boundary.
    found: Tensor  # This is the least length that has fooled the model.
    progress: float  # It goes from 0 to 1 during the run.

    @property
    def cooling(self) -> float:
        return (1 + math.cos(math.pi * self.progress)) / 2


class Stepper(ABC):
    far = 1.0  # A far run begins at so many times the best known length.

    def __init__(self, region: Ball, rules: DescentRound, known: Tensor, gap: Tensor, random: Streams) -> None:
        """`known` is the best known length, and `gap` the lead that the clean input lacks."""
        self._region, self._rules, self._known, self._gap, self._random = region, rules, known, gap, random
        self._velocity = torch.zeros_like(region.clean)

    def far_start(self) -> Tensor:
        region, shape = self._region, self._region.clean.shape[1:]
        if region.sparse:
            corner = self._within_reach(region.room_along(self._random.signs(1, *shape)[:, 0].to(region.clean)))
            return corner * _NOISE_REACH * (self._random.uniform(*shape) < _NOISE_DENSITY)
        length = self.far * self._known
        return region.shrunk(region.in_radii(region.random_offset(self._random)) * self._each(length), length)

    @abstractmethod
    def after(self, seen: Observation, least: float) -> Tensor:
        """Return the next step. There is no use in making it shorter than `least`."""

    def _closing_in(self, seen: Observation) -> Tensor | None:
        if self._rules.start is not DescentStart.FAR or seen.progress >= _CLOSING_IN:
            return None
        return self._known * math.pow(self.far, 1 - seen.progress / _CLOSING_IN)

    def _within_reach(self, step: Tensor) -> Tensor:
        """Bounds may be far wider than any change that is needed."""
        return step.clamp(-self._each(self._known), self._each(self._known))

    def _each(self, values: Tensor) -> Tensor:
        return spread_over(values, self._velocity)


class _Projected(Stepper):
    """Take steps with momentum, on a ball whose radius follows the boundary, as DDN and FMN do."""

    far, momentum, size = 3.0, 0.6, 0.6

    def after(self, seen: Observation, least: float) -> Tensor:
        opening = self._rules.start is DescentStart.CLEAN
        most = (0.5 if opening else 0.1) * seen.cooling + 0.005
        length = self._closing_in(seen)
        length = seen.length * (1 + (0.7 * seen.shortfall).clamp(-most, most)) if length is None else length
        length = length.clamp(min=least)
        self._velocity = self._velocity.mul_(self.momentum).add_(unit(seen.slopes))
        size = self.size * (5 / 3 if self._rules.start is DescentStart.FAR else 1 / 3 if self._rules.last else 1)
        resized = seen.step * self._each(length / seen.length)
        ahead = resized.add_(self._move(seen, length), alpha=size * (seen.cooling + 0.005))
        return self._region.shrunk(ahead, length)

    def _move(self, seen: Observation, length: Tensor) -> Tensor:
        """The steepest direction suits any norm. A subclass can do better for its own."""
        region = self._region
        return region.in_radii(region.steepest(region.in_radii(self._velocity))) * self._each(length)

    def _unblocked(self, seen: Observation) -> Tensor:
        """Return the velocity, without the values that it pushes against their bounds."""
        return (self._region.room_along(self._velocity) - seen.step).sign_().abs_().mul_(self._velocity)


class _InBox(_Projected):
    far, momentum = 2.0, 0.5

    def _move(self, seen: Observation, length: Tensor) -> Tensor:
        return self._velocity.sign() * self._each(length)


class _OnSphere(_Projected):
    far, momentum = 4.0, 0.7

    def _move(self, seen: Observation, length: Tensor) -> Tensor:
        return self._velocity * self._each(length / self._region.norm(self._unblocked(seen)).clamp(min=1e-6))


class _OnDiamond(_Projected):
    far, momentum, size = 1.0, 0.5, 3.0

    def _move(self, seen: Observation, length: Tensor) -> Tensor:
        largest = LinfBall.norm(self._unblocked(seen)).clamp(min=1e-6)
        return self._velocity * self._each(LinfBall.norm(seen.step) / largest)


class _Penalised(Stepper):
    """Far runs in L1 put a price on each change, as PDPGD does. It rises while the model is fooled, and else falls."""

    def after(self, seen: Observation, least: float) -> Tensor:
        if not seen.progress:
            self._velocity, self._energy = seen.slopes.clone(), seen.slopes.square()
            self._price = 0.1 * self._gap / self._known
            self._width = self._within_reach(self._region.headroom[1] - self._region.headroom[0])
        self._velocity.lerp_(seen.slopes, 0.3)
        self._energy.lerp_(seen.slopes.square(), 0.1)
        excess = (seen.length / self._known).log().clamp(min=0)
        rise = torch.where(seen.fooled, 1 + 0.2 * excess, -1)
        self._price = self._price * torch.exp((0.12 + 0.28 * seen.cooling) * rise)
        price = self._each(self._price)
        rate = self._width * (0.5 * seen.cooling + 0.025) / self._energy.sqrt().add_(price + 1e-30)
        ahead = torch.addcmul(seen.step, rate, self._velocity)
        return self._region.bounded(ahead.abs().sub_(rate * price).clamp_(min=0).copysign_(ahead))


class _Swapping(Stepper):
    """In L0, choose the pixels that recent gradients favour, with some chance, and set each to a corner."""

    far = 15.0

    def after(self, seen: Observation, least: float) -> Tensor:
        region = self._region
        assert isinstance(region, L0Ball)
        pixel = 1 / region.count
        if not seen.progress:
            self._velocity, self._length = unit(seen.slopes), seen.length
        self._velocity.lerp_(unit(seen.slopes), 0.1 + 0.4 * seen.cooling)
        shorter = seen.length * (1 + 0.7 * seen.shortfall.clamp(max=0))
        longer = self._length * (1 + 0.5 * seen.shortfall.clamp(0, 0.6)) + pixel / 2
        length = torch.minimum(torch.where(seen.fooled, shorter, longer), seen.found - pixel)
        closing_in = self._closing_in(seen)
        self._length = (length if closing_in is None else closing_in).clamp(min=least).maximum(pixel)
        chance = self._random.uniform(*region.clean.shape[1:]).sub_(0.5).mul_(0.7 * seen.cooling).add_(1)
        favour = region.occupied(seen.step).mul_(0.2).add_(1)
        return region.best_step(self._velocity * chance * favour, self._length)

    def _within_reach(self, step: Tensor) -> Tensor:
        return step


def stepper_for(region: Ball, rules: DescentRound) -> type[Stepper]:
    if isinstance(region, L0Ball):
        return _Swapping
    if region.sparse:
        return _Penalised if rules.start is DescentStart.FAR else _OnDiamond
    if isinstance(region, LinfBall):
        return _InBox
    return _OnSphere if isinstance(region, L2Ball) else _Projected
