"""A kind of move is set by where it takes its direction from, and how much of the input it changes."""

from collections.abc import Callable

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.layout import Layout
from jostle.attacks.protocol import Cohort, State
from jostle.attacks.scores.memory.bandit import Bandit
from jostle.attacks.scores.memory.geometry import geometry_of
from jostle.attacks.scores.memory.guide import Guide
from jostle.attacks.scores.memory.position import Position
from jostle.attacks.scores.memory.sources import Sources
from jostle.spaces.l0 import L0Ball
from jostle.spaces.sparse import SparseBall

Arms = dict[str, tuple[float, ...]]

# Each source has base weights for moves that change all of the input, a quarter of it, a sixteenth, and so on.
ARMS: Arms = {
    "belief": (11, 2.5, 1, 0.5),
    "wide": (1.5, 0.5),
    "flat": (0.5, 1, 1, 1),
    "wave": (2.5, 1.5, 0.8),
    "soften": (0.1, 0.3),
    "peer": (1, 1, 1),
    "same_class": (1, 1),
    "example": (1, 1),
    "scatter": (1, 1, 1),
    "guide": (1.5, 0.5),
}
_EXPLORATION = {"belief": 0.14, "wide": 0.5}  # A draw's noise is this share of what the belief cannot explain.
_FAITHFUL_BOOST = 40.0  # The guide's weights grow by so many times where it has predicted every reply.
# In a sparse norm, the moves replace all of the change, a quarter of it, or a sixteenth.
SPARSE_ARMS: Arms = {
    "belief": (3, 6, 6),
    "noise": (0.5, 1, 1),
    "flat": (1, 1, 1),
    "beside": (0, 2, 2),
    "peer": (1, 1, 1),
    "same_class": (1, 1, 1),
    "example": (0.5, 0.5, 0.5),
    "guide": (3, 1),
}
_WINDOW = 1 / 24  # A sparse flat move chooses within this share of the input.
_CHANCE = 0.75  # This share of a value's worth is left to chance, so that moves differ.
_WORTH_NOISE = 1.7  # Noise of so many times the mean is added to what each held change is believed to do.


class Moves(State):
    """Moves are planned a few steps ahead, with a column for each step."""

    openers: tuple[str, ...] = ("guide", "soften", "wave")  # Those that can be used make the first moves.

    def __init__(
        self, cohort: Cohort, position: Position, layout: Layout, sources: Sources, guide: Guide | None, arms: Arms
    ) -> None:
        self._cohort, self._position, self._layout = cohort, position, layout
        self._sources, self._guide = sources, guide
        self._names = names = list(arms)
        kinds = [(name, 4.0**-size, weight) for name in arms for size, weight in enumerate(arms[name]) if weight]
        usable = {name: sources.usable(name) & (name != "guide" or guide is not None) for name in names}
        offered = {name for name in names if usable[name].any()}
        self.base = torch.stack([usable[name] * float(weight) for name, _, weight in kinds], 1)
        self._source = cohort.rows.new_tensor([names.index(name) for name, _, _ in kinds])
        self.bandit = cohort.track(Bandit(len(cohort), self._source))
        self._share = self.base.new_tensor([share for _, share, _ in kinds])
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
        """These are the weights of each input's arms."""
        if self._guide is None or "guide" not in self._names:
            return self.base
        guided = self._source == self._names.index("guide")
        return self.base * (1 + _FAITHFUL_BOOST * guided * self._guide.fidelity.float() ** 4)

    def plan(self, arms: Tensor, uniform: Tensor, residual_rms: Tensor) -> None:
        """`uniform` has a number for each input and step to choose a direction by, and one for each spatial axis."""
        self.planned_sources = source = self._source[arms]
        self.shares = self._share[arms]
        self.table_rows = self._sources.plan(source, uniform[..., 0])
        self.planned_recipes = self._recipes[source]
        self.planned_recipes[..., :1].addcmul_(self.planned_recipes[..., 1:2], residual_rms).add_(1e-20)
        windows = self._windows(uniform[..., 1:].flatten(0, 1))
        self.windows = windows.unflatten(0, arms.shape).to(self._position.point.dtype)

    def trial(self, turn: int, gradient: Tensor) -> Tensor:
        """Return the point that each input's move leads to, at one of the planned steps."""
        region = self._cohort.region
        goal = self._goal(turn, gradient)
        window, share = self.windows.select(1, turn), self.shares.select(1, turn)
        return geometry_of(region).turn(region, self._position.point, goal, window, share)

    def _goal(self, turn: int, gradient: Tensor) -> Tensor:
        region = self._cohort.region
        drawn = self._sources.directions(self.table_rows.select(1, turn))
        recipe = self.planned_recipes.select(1, turn).view(len(drawn), -1, *self._layout.along())
        size, _, of_gradient, of_input, uphill, scattered = recipe.unbind(1)
        agreement = (drawn * gradient).sum(tuple(range(1, drawn.ndim)), keepdim=True)
        size = size.copysign(agreement.mul_(uphill).add_(1e-37))
        direction = torch.addcmul(drawn, region.clean, of_input).mul_(size).addcmul_(gradient, of_gradient)
        for source, work in self._worked_out.items():
            if len(rows := (self.planned_sources[:, turn] == source).nonzero()[:, 0]):
                direction[rows] = work(rows, gradient[rows]).to(direction.dtype)
        goal = geometry_of(region).extreme(region, direction)
        if not self._scatters:
            return goal
        inside = region.in_radii(torch.lerp(region.low, region.high, drawn) - region.clean)
        return torch.where(scattered > 0, inside, goal)

    def _windows(self, uniform: Tensor) -> Tensor:
        cohort, shares = self._cohort, self.shares
        if self._layout.ordered:
            return self._layout.loose_windows(uniform, shares.flatten())
        # A table's columns have no order, so a window is any of those that can change, and at least one.
        fixed = cohort.region.low == cohort.region.high
        draws = cohort.random.uniform(shares.shape[1], *cohort.shape) + fixed[:, None]
        return ((draws < spread_over(shares, draws)) | (draws == draws.amin(2, keepdim=True))).flatten(0, 1)


def _recipe(name: str) -> list[float]:
    """Return the multiples of a source's row (fixed, and by the residual), of the gradient, and of the input.

    The last two say whether the row is turned to face uphill, and whether it is a place inside the box.
    """
    around = name in _EXPLORATION
    of_input = -1 if name == "example" else 0
    return [not around, _EXPLORATION.get(name, 0), around, of_input, name == "wave", name == "scatter"]


class SparseMoves(Moves):
    """Give up the changes that are believed to do least, and spend what they free on others."""

    openers = ("guide", "noise")

    def _windows(self, uniform: Tensor) -> Tensor:
        flat = self.planned_sources.flatten() == self._names.index("flat")
        if not self._layout.ordered:
            return torch.ones_like(flat)[:, None]
        return self._layout.loose_windows(uniform, torch.where(flat, _WINDOW, 1.0))

    def trial(self, turn: int, gradient: Tensor) -> Tensor:
        cohort, region = self._cohort, self._cohort.region
        assert isinstance(region, SparseBall)
        source, share = self.planned_sources[:, turn], self.shares[:, turn].to(gradient.dtype)
        goal = self._goal(turn, gradient) * self.windows[:, turn]
        chance = cohort.random.uniform(*cohort.shape).to(goal.dtype)
        goal *= 1 - _CHANCE * chance * spread_over(source != self._names.index("guide"), goal)

        held = region.in_radii(self._position.point - region.clean)
        length = region.extent(held)
        if isinstance(region, L0Ball):
            share = share.maximum(1 / region.count.clamp(min=1))
        typical = (gradient * held).flatten(1).abs().sum(1) / held.flatten(1).abs().sum(1).clamp(min=1e-30)
        doubt = spread_over(_WORTH_NOISE * typical + 1e-20, held) * (chance - 0.5)
        kept = region.best_part(held, gradient + doubt, torch.minimum(length, 1 - share))
        free = 1 - region.occupied(held) * spread_over(share < 1, held)
        return region.moved(region.bounded(kept + region.best_step(goal * free, 1 - region.extent(kept))))
