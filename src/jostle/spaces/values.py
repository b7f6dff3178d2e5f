"""Choose allowed values between given limits, as a prover must for its counter-examples."""

import torch
from torch import Tensor

from jostle.spaces.grid import Grid
from jostle.spaces.space import Space


def value_between(space: Space, places: Tensor, floors: Tensor, ceilings: Tensor) -> Tensor:
    """Return a value that each place may take from its floor to its ceiling, or NaN if it has none there.

    `places` count through the values of all inputs. The clean value is preferred, and then one far from both ends.
    """

    def at_places(values: Tensor) -> Tensor:
        return values.expand_as(space.clean).flatten().cpu()[places]

    clean, low, high = (at_places(part).double() for part in (space.clean, space.low, space.high))
    middle = (floors.maximum(low) / 2 + ceilings.minimum(high) / 2).to(space.clean.dtype)
    trials = [middle]
    if space.grid:
        grid = Grid(at_places(space.grid.origin), at_places(space.grid.density))
        # The neighbours are tried too, lest rounding hide a value at the very edge.
        trials = [grid.snap(grid.snap(middle) + steps * grid.step) for steps in (-1, 1, 0)]
    stored = space.dtype if space.dtype.is_floating_point else space.clean.dtype
    inner = [trial.to(stored).double().clamp(low, high) for trial in trials]
    unchanged = torch.where(at_places(space.representable(space.clean)) == clean, clean, torch.nan)
    values = torch.full_like(clean, torch.nan)
    for value in (clean, low, high, *inner, unchanged):  # The last that fits is taken.
        values = torch.where((value >= floors) & (value <= ceilings), value, values)
    return values
