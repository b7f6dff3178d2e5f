"""The kinds of move: where each takes its direction from, and how much of the input it changes."""

from collections.abc import Callable

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.geometry import geometry_of
from jostle.attacks.layout import Layout
from jostle.attacks.protocol import Cohort
from jostle.attacks.scores.memory.guide import Guide
from jostle.attacks.scores.memory.sources import Sources
from jostle.attacks.scores.memory.state import SearchState

Arms = dict[str, tuple[float, ...]]

# For each source, the base weights of moves that change all of the input, a quarter of it, a sixteenth...
ARMS: Arms = {
    "belief": (11, 2.5, 1, 0.5),
    "bold": (1.5, 0.5),
    "flat": (0.5, 1, 1, 1),
    "wave": (2.5, 1.5, 0.8),
    "soften": (0.1, 0.3),
    "peer": (1, 1, 1),
    "kin": (1, 1),
    "example": (1, 1),
    "scatter": (1, 1, 1),
    "guide": (1.5, 0.5),
}
_EXPLORATION = {"belief": 0.14, "bold": 0.5}  # the noise in a draw, against what the belief cannot explain
_FAITHFUL_BOOST = 40.0  # of the guide's weights, where it has predicted every reply


class Moves:
    """They are planned a few steps ahead, with a column for each step."""

    openers: tuple[str, ...] = ("guide", "soften", "wave")  # those that can be used make the first moves

    def __init__(
        self, cohort: Cohort, state: SearchState, layout: Layout, sources: Sources, guide: Guide | None, arms: Arms
    ) -> None:
        self._cohort, self._state, self._layout = cohort, state, layout
        self._sources, self._guide = sources, guide
        self._names = names = list(arms)
        kinds = [(name, 4.0**-size, weight) for name in arms for size, weight in enumerate(arms[name]) if weight]
        usable = {name: sources.usable(name) & (name != "guide" or guide is not None) for name in names}
        offered = {name for name in names if usable[name].any()}
        state.base = torch.stack([usable[name] * float(weight) for name, _, weight in kinds], 1)
        self.source = cohort.rows.new_tensor([names.index(name) for name, _, _ in kinds])
        self._share = state.base.new_tensor([share for _, share, _ in kinds])
        self._recipes = cohort.region.clean.new_tensor([_recipe(name) for name in names])
        self._scatters = "scatter" in offered
        worked_out = {"beside": sources.beside} | ({"guide": guide.attack} if guide else {})
        self._worked_out: dict[int, Callable[[Tensor, Tensor], Tensor]] = {
            names.index(name): work for name, work in worked_out.items() if name in offered
        }
        largest = {name: arm for arm, (name, _, _) in reversed(list(enumerate(kinds))) if name in offered}
        self.opening = [largest[name] for name in self.openers if name in largest]

    @property
    def weights(self) -> Tensor:
        """Of each input and arm."""
        base = self._state.base
        if self._guide is None or "guide" not in self._names:
            return base
        guided = self.source == self._names.index("guide")
        return base * (1 + _FAITHFUL_BOOST * guided * self._guide.fidelity.float() ** 4)

    def plan(self, arms: Tensor, uniform: Tensor, residual_rms: Tensor) -> None:
        """`uniform` has a number for each input and step to choose a direction by, and one for each spatial axis."""
        s, source = self._state, self.source[arms]
        s.sources, s.shares = source, self._share[arms]
        s.table_rows = self._sources.plan(source, uniform[..., 0])
        s.recipes = self._recipes[source]
        s.recipes[..., :1].addcmul_(s.recipes[..., 1:2], residual_rms).add_(1e-20)
        s.windows = self._windows(uniform[..., 1:].flatten(0, 1)).unflatten(0, arms.shape).to(s.point.dtype)

    def trial(self, turn: int, gradient: Tensor) -> Tensor:
        """The point that each input's move leads to, at one of the planned steps."""
        s, region = self._state, self._cohort.region
        goal = self._goal(turn, gradient)
        return geometry_of(region).turn(region, s.point, goal, s.windows.select(1, turn), s.shares.select(1, turn))

    def _goal(self, turn: int, gradient: Tensor) -> Tensor:
        s, region = self._state, self._cohort.region
        drawn = self._sources.directions(s.table_rows.select(1, turn))
        recipe = s.recipes.select(1, turn).view(len(drawn), -1, *self._layout.along())
        size, _, of_gradient, of_input, uphill, scattered = recipe.unbind(1)
        agreement = (drawn * gradient).sum(tuple(range(1, drawn.ndim)), keepdim=True)
        size = size.copysign(agreement.mul_(uphill).add_(1e-37))
        direction = torch.addcmul(drawn, region.clean, of_input).mul_(size).addcmul_(gradient, of_gradient)
        for source, work in self._worked_out.items():
            if len(rows := (s.sources[:, turn] == source).nonzero()[:, 0]):
                direction[rows] = work(rows, gradient[rows]).to(direction.dtype)
        goal = geometry_of(region).extreme(region, direction)
        if not self._scatters:
            return goal
        inside = region.in_radii(torch.lerp(region.low, region.high, drawn) - region.clean)
        return torch.where(scattered > 0, inside, goal)

    def _windows(self, uniform: Tensor) -> Tensor:
        cohort, shares = self._cohort, self._state.shares
        if self._layout.ordered:
            return self._layout.loose_windows(uniform, shares.flatten())
        # A table's columns have no order, so a window is any of those that can change, and at least one.
        draws = (
            cohort.random.uniform(shares.shape[1], *cohort.shape) + (cohort.region.low == cohort.region.high)[:, None]
        )
        return ((draws < spread_over(shares, draws)) | (draws == draws.amin(2, keepdim=True))).flatten(0, 1)


def _recipe(name: str) -> list[float]:
    """The multiples of a source's row: fixed, and by the residual. Then those of the gradient and of the input.

    The last two say whether the row is turned to face uphill, and whether it is a place inside the box.
    """
    around = name in _EXPLORATION
    return [not around, _EXPLORATION.get(name, 0), around, -(name == "example"), name == "wave", name == "scatter"]
