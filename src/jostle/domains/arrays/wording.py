"""How a report speaks of a norm ball."""

import torch
from torch import Tensor

from jostle.domains.arrays.radius import grid_steps
from jostle.errors import InputError
from jostle.evaluation.distances import finite
from jostle.problem.wording import SearchedThreat, Wording
from jostle.spaces.grid import GRID_SLACK
from jostle.spaces.l0 import pixel_axis
from jostle.spaces.linf import LinfBall
from jostle.threats import BallThreat


def searched_ball(threat: BallThreat) -> SearchedThreat:
    """Describe a ball. Each pair holds the least and the most, with None for no limit."""
    free = threat.movable

    def ends(values: Tensor) -> list[float | None]:
        values, chosen = torch.broadcast_tensors(values, free)
        return [finite(float(end)) for end in values[chosen].aminmax()] if chosen.any() else [0.0, 0.0]

    described = SearchedThreat(
        norm=threat.norm,
        radius=ends(threat.eps),
        bounds=[finite(float(threat.lower.min())), finite(float(threat.upper.max()))],
        fixed_share=1 - float(free.double().mean()),
    )
    if (steps := grid_steps(threat)) is not None:
        described["steps"] = ends(steps)
        described["step"] = threat.grid_step
        described["levels"] = round(float(((threat.upper - threat.lower) * threat.density).max())) + 1
        if threat.space is LinfBall and threat.eps.isfinite().all():
            described["radius"] = ends(steps / threat.density)
    return described


class BallWording(Wording):
    def what_was_searched(self) -> str:
        searched = self.searched
        reach = self._reach(_span(searched["radius"]))
        if not self.sizes:
            on_a_grid = f"changes of one step or more, on a grid of {searched.get('levels')} values"
            reach = on_a_grid if "levels" in searched else "changes of any size"
        low, high = ("no limit" if end is None else f"{end:g}" for end in searched["bounds"])
        bounds = "with no bounds" if searched["bounds"] == [None, None] else f"within {low} to {high}"
        fixed = f"; {searched['fixed_share']:.1%} of the values fixed" if searched["fixed_share"] else ""
        return f"{reach}, {bounds}{fixed}"

    def _reach(self, radius: str) -> str:
        on_the_grid = f", on whole {self._steps()}" if "steps" in self.searched else ""
        return f"changes of length up to {radius}{on_the_grid}"

    def _steps(self, plural: bool = True) -> str:
        levels = self.searched["levels"]
        ending = "s" if plural else ""
        return f"grey level{ending}" if levels == 256 else f"step{ending} of a grid of {levels} values"

    def _spelt(self, distance: float, short: bool) -> str:
        return f"{255 * distance:.3g}/255" if self.unit != 1 and distance else f"{distance:.3g}"

    def axis(self) -> str:
        return f"eps (not searched under {self.spelt(self.grid_step)})" if self.grid_step else "eps"

    @property
    def grid_step(self) -> float:
        if "levels" not in self.searched:
            return 0.0
        lowest, highest = self.searched["bounds"]  # Older reports do not hold the step.
        return float(self.searched.get("step", (highest - lowest) / (self.searched["levels"] - 1)))

    def farthest_within(self, eps: float) -> float:
        step = self.grid_step
        if eps < step * (1 - GRID_SLACK):
            raise InputError(
                f"eps is {eps:g}, and this run searched nothing under one step of its grid, {self.spelt(step)}. If the "
                "model takes floats, run again with levels='off'."
            )
        return eps + GRID_SLACK * step if step else super().farthest_within(eps)


class LinfWording(BallWording):
    def _reach(self, radius: str) -> str:
        if "steps" in self.searched:
            steps = _span(self.searched["steps"])
            radius = f"{steps} {self._steps(plural=steps != '1')}"
        return f"each value moved by up to {radius}"

    @property
    def unit(self) -> float:
        """Pictures that move by only a few grey levels are counted in those."""
        are_pictures = len(self.shape) > 1 and self.searched.get("bounds") == [0, 1]
        return 1 / 255 if are_pictures and self.median_distance is not None and self.median_distance < 0.1 else 1


class CountWording(BallWording):
    @property
    def _thing(self) -> str:
        return "value" if pixel_axis(self.shape) is None else "pixel"

    def _reach(self, radius: str) -> str:
        if radius == "1":
            return f"1 {self._thing} changed, by any amount"
        return f"up to {radius} {self._thing}s changed, each by any amount"

    def _spelt(self, distance: float, short: bool) -> str:
        if short:
            return f"{distance:g}"
        return f"1 {self._thing}" if distance == 1 else f"{distance:g} {self._thing}s"

    def axis(self) -> str:
        return f"{self._thing.capitalize()}s changed"

    @property
    def least_distance(self) -> float:
        return 1


def _span(ends: list[float | None]) -> str:
    least, most = ("any amount" if end is None else f"{end:.4g}" for end in ends)
    return most if least == most else f"between {least} and {most}"
