"""A transform that the user wrote."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from torch import Tensor

from jostle.domains.pictures.transforms.transform import Filter
from jostle.errors import InputError
from jostle.models.identity.content import fingerprint_of


@dataclass(frozen=True)
class OwnTransform(Filter):
    """A run folder stores all of this but the function."""

    title: str
    keywords: tuple[str, ...]  # The function takes an amount's numbers by these names.
    fingerprint: str
    function: Callable[..., Tensor] | None = field(default=None, compare=False)

    name, method = "function", "by your own function"

    @staticmethod
    def of(title: str, given: Sequence[Any]) -> "OwnTransform":
        """Build it from a pair of a function and the ranges of its keywords."""
        function, ranges = given if len(given) == 2 else (None, None)
        if (
            not callable(function)
            or not isinstance(ranges, Mapping)
            or not ranges
            or not all(map(_is_range, ranges.values()))
        ):
            raise InputError(
                f"{title} is {given!r}. For a transform of your own, pass its function and the range of each keyword, "
                "as in (add_fog, {'density': (0, 0.5)})."
            )
        ends = tuple((float(low), float(high)) for low, high in ranges.values())
        return OwnTransform(ends, title, tuple(ranges), str(fingerprint_of(function)), function)

    def apply(self, pictures: Tensor, amounts: Tensor) -> Tensor:
        assert self.function is not None
        changed = self.function(pictures, **dict(zip(self.keywords, amounts.unbind(1))))
        if not isinstance(changed, Tensor) or changed.shape != pictures.shape or not changed.isfinite().all():
            raise InputError(
                f"The function of {self.title} must return a tensor of finite values, in the shape that it was given, "
                f"{tuple(pictures.shape)}."
            )
        return changed.to(pictures)

    def spelt(self, size: float) -> str:
        return f"{size:.3g}"

    def reach(self) -> str:
        ranges = ", ".join(f"{name} from {low:g} to {high:g}" for name, (low, high) in zip(self.keywords, self.ranges))
        return f"{self.title} with {ranges}"

    def in_words(self, amount: list[float]) -> str:
        return f"{self.title} with " + " and ".join(f"{name} {value:.3g}" for name, value in zip(self.keywords, amount))


def _is_range(ends: Any) -> bool:
    is_pair = isinstance(ends, Sequence) and len(ends) == 2 and all(isinstance(end, Real) for end in ends)
    return is_pair and -math.inf < ends[0] < ends[1] < math.inf
