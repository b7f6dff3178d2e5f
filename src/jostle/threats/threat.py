"""What an attacker may do to an input."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from jostle.spaces import Ball

_Threat = TypeVar("_Threat", bound="Threat")
NEARLY_ALL = 0.995  # With this share of an example's distance proved safe, there is nothing left to find.


class Threat(ABC):
    """A threat is a space of points, and a way to apply a point to an input. It is an immutable value.

    Attacks search the space, and the model sees what `apply` makes of their points. For a norm ball, a point is the
    changed input itself. In every method, `index` holds the place of each row's input in the whole data.
    """

    kind: ClassVar[str]  # Run folders store a threat under this name.

    @property
    @abstractmethod
    def name(self) -> str:
        """This is what users call the threat, such as "linf"."""

    @property
    @abstractmethod
    def space(self) -> type[Ball]:
        """This is the kind of space that `around` returns."""

    @abstractmethod
    def around(self, clean: Tensor, index: Tensor, radii: Tensor | None = None) -> Ball:
        """Return the space around some clean points. `radii` replace the threat's own size, for each input."""

    @abstractmethod
    def distance(self, points: Tensor, clean: Tensor, index: Tensor) -> Tensor:
        """Return the size of each change, in the units that the user gave the threat in."""

    @abstractmethod
    def require_valid(self, x: Tensor, start: int = 0) -> None:
        """Refuse inputs that the threat cannot be applied to. `x` holds the inputs from position `start` on."""

    def allows(self, points: Tensor, clean: Tensor, index: Tensor) -> Tensor:
        space = self.around(clean, index)
        return space.contains(points.to(space.clean.dtype).reshape(space.clean.shape))

    def for_probes(self) -> "Threat":
        """Return a threat like this one that allows small changes to many values."""
        return self

    # Applying a point

    def clean_points(self, x: Tensor) -> Tensor:
        """Return the points that leave these inputs as they are."""
        return x

    def apply(self, points: Tensor, x: Tensor, rows: Tensor) -> Tensor:
        """Return what the model is given for each point. `rows` says which of the inputs `x` each belongs to."""
        return points

    def pull_back(self, gradient: Tensor, points: Tensor, x: Tensor, rows: Tensor) -> Tensor:
        """Turn a gradient at the model's inputs into the gradient at the points that `apply` made them from."""
        return gradient

    def reproduces(self, examples: Tensor, points: Tensor, x: Tensor) -> Tensor:
        """Return which stored examples are what `apply` makes of their points and their clean inputs."""
        return torch.ones(len(examples), dtype=torch.bool)

    def parameters(self, points: Tensor, clean: Tensor) -> dict[str, Tensor]:
        """Return by name the few numbers that say how each point differs from its clean one, if there are such."""
        return {}

    # Searching for the smallest change

    @abstractmethod
    def largest_radius(self, shape: tuple[int, ...]) -> float:
        """Return a radius that covers all there is to search, for points of this shape."""

    @abstractmethod
    def usual_radius(self, clean: Tensor) -> float:
        """Return a radius of the usual size, for where a search must begin without one."""

    @property
    def least_radius(self) -> float:
        """The search cannot tell a radius under this one from no change at all."""
        return 0.0

    def proved_distance(self, index: Tensor) -> Tensor:
        """Return the distance within which these inputs are safe, once their whole space is proved."""
        return torch.zeros(len(index), dtype=torch.float64, device=index.device)

    def nearest_possible(self, safe: Tensor) -> Tensor:
        """Return the distances at which examples are as near as they can be, given those that are proved safe."""
        return (safe / NEARLY_ALL).clamp(min=self.least_radius)

    def scaled_radii(self, radii: Tensor, share: float) -> Tensor:
        """Return this share of each radius, as far as the threat has such a radius."""
        return share * radii

    def radii_beyond(self, radii: Tensor, tried: Tensor) -> Tensor:
        """Return the nearest radii that the threat has, and that allow more than those that were `tried`."""
        return radii

    # Sampling, storing and comparing

    @abstractmethod
    def for_inputs(self: _Threat, taken: Tensor) -> _Threat:
        """Return the threat for a sample of the inputs."""

    @abstractmethod
    def stored(self) -> tuple[dict[str, Tensor], Any]:
        """Return the tensors, and the settings as JSON can hold them, from which `restored` rebuilds the threat."""

    @classmethod
    @abstractmethod
    def restored(cls, tensors: dict[str, Tensor], settings: Any) -> "Threat": ...

    @abstractmethod
    def differences(self: _Threat, other: _Threat) -> list[str]:
        """Name the limits in which another threat of this kind and name differs."""

    def allows_the_same(self: _Threat, other: _Threat, x: Tensor, index: Tensor) -> bool:
        """Return true if another threat of this kind and name allows exactly the same changes to these inputs."""
        return not self.differences(other)
