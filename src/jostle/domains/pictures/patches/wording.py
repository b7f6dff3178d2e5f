"""How a report speaks of a patch."""

from torch import Tensor

from jostle.domains.pictures.patches.squares import changed_rectangles
from jostle.problem.wording import Wording


def pixels(side: float) -> str:
    return "1 pixel" if side == 1 else f"{side:g} by {side:g} pixels"


def places_in_words(points: Tensor, clean: Tensor) -> list[str]:
    return [
        f"a patch {height} high and {width} wide, at row {top} and column {left}"
        for top, left, height, width in changed_rectangles(points, clean).tolist()
    ]


class PatchWording(Wording):
    size_name = "patch side"

    @property
    def title(self) -> str:
        """Headings say that a distance is "in" this."""
        return "pixels"

    def headline(self) -> str:
        return f"a patch of {self.sizes[-1]}" if self.sizes else "smallest patch"

    def what_was_searched(self) -> str:
        side, share = self.searched["side"], self.searched["share"]
        size = "any side" if side is None else f"{pixels(side)} ({100 * share:.3g}% of the picture)"
        where = "wholly inside the mask" if self.searched["masked"] else "anywhere"
        low, high = self.searched["bounds"]
        return f"one square of {size}, {where}, with any values from {low:g} to {high:g}"

    def _spelt(self, distance: float, short: bool) -> str:
        return f"{distance:g}" if short else pixels(distance)

    def axis(self) -> str:
        return "Side of the patch, in pixels"

    @property
    def least_distance(self) -> float:
        return 1
