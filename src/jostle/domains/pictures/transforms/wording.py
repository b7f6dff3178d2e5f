"""How a report speaks of transforms."""

from functools import cached_property

from jostle.domains.pictures.transforms.camera import Jpeg
from jostle.domains.pictures.transforms.catalogue import restored_transforms
from jostle.domains.pictures.transforms.own import OwnTransform
from jostle.domains.pictures.transforms.transform import Transform
from jostle.domains.pictures.transforms.warps import RESAMPLING, Warp
from jostle.problem.wording import Wording


class TransformWording(Wording):
    size_name = "amount"

    @cached_property
    def _transforms(self) -> list[Transform]:
        return list(restored_transforms(self.searched["transforms"]).values())

    @property
    def title(self) -> str:
        return " and ".join(one.title if isinstance(one, OwnTransform) else one.noun for one in self._transforms)

    def headline(self) -> str:
        return (
            ", ".join(transform.reach() for transform in self._transforms) if self.sizes else f"smallest {self.title}"
        )

    def what_was_searched(self) -> str:
        steps = [f"{one.reach()} ({one.method})" for one in self._transforms]
        warps = sum(isinstance(transform, Warp) for transform in self._transforms)
        return "; then ".join([f"{', then '.join(steps[:warps])}, {RESAMPLING}", *steps[warps:]] if warps else steps)

    def _spelt(self, distance: float, short: bool) -> str:
        words = self._transforms[0].spelt(distance)
        return words.removeprefix("quality ") if short else words

    def tick(self, size: str) -> str:
        return size if len(self._transforms) == 1 else "as set"

    def axis(self) -> str:
        return "JPEG quality" if isinstance(self._transforms[0], Jpeg) else self.title.capitalize()

    @property
    def least_distance(self) -> float:
        return self._transforms[0].step
