"""Build the relaxation of a network around one input, layer by layer."""

import time
from functools import cached_property

import torch
from torch import Tensor

from jostle.proofs.networks.layers import Network, Rectifier
from jostle.proofs.networks.relaxation import Forms, Relaxation

_AT_ONCE = 256  # The forms of so many neurons are worked out together.
_MOST_WEIGHTS = 2**26  # A relaxation then takes at most 512 MiB.
_TIGHTENING_STEPS, _TIGHTENING_RATE = 15, 0.25


class OutOfReach(Exception):
    """The time is up, or too many ReLUs are undecided."""


def require_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise OutOfReach


class Unrolling:
    """The input is `centre + scale * u`, for any u in the unit ball."""

    def __init__(self, network: Network, centre: Tensor, scale: Tensor, order: float, deadline: float) -> None:
        self._network, self._centre, self._scale, self._deadline = network, centre, scale, deadline
        self.relaxation = Relaxation(order, centre.new_empty(0, 1), centre.new_empty(0, 1))
        self._active: dict[int, Tensor] = {}  # At each position, these ReLUs are always on.
        self._undecided: dict[int, tuple[Tensor, int]] = {}  # These are kept, and numbered from this place on.
        boxes = {0: (centre[None], scale[None])}  # Interval bounds say which neurons need a closer look.
        for position, layer in enumerate(network.layers, 1):
            if isinstance(layer, Rectifier):
                lower, upper = self._decide(position, layer.source, *boxes[layer.source])
                boxes[position] = (lower.relu() + upper.relu()) / 2, (upper.relu() - lower.relu()) / 2
            else:
                middle = sum((how.forward(boxes[source][0]) for source, how in layer.terms), layer.bias)
                boxes[position] = middle, torch.stack([how.spread(boxes[s][1]) for s, how in layer.terms]).sum(0)
        middle, radius = boxes[len(network.layers)]
        self.least_scores, self.most_scores = (middle - radius)[0], (middle + radius)[0]

    def forms(self, position: int, coefficients: Tensor) -> Forms:
        """Return the forms of some linear combinations of the values at a position."""
        on_neurons = coefficients.new_zeros(len(coefficients), len(self.relaxation))
        constant, pending = coefficients.new_zeros(len(coefficients)), {position: coefficients}
        for at in range(position, 0, -1):
            if (here := pending.pop(at, None)) is None:
                continue
            layer = self._network.layers[at - 1]
            if isinstance(layer, Rectifier):
                neurons, start = self._undecided[at]
                on_neurons[:, start : start + len(neurons)] = here[:, neurons]
                passed = [(layer.source, here * self._active[at])]
            else:
                constant += here @ layer.bias
                passed = [(source, how.backward(here)) for source, how in layer.terms]
            for source, values in passed:
                pending[source] = pending[source] + values if source in pending else values
        return Forms(pending[0] * self._scale, on_neurons, constant + pending[0] @ self._centre)

    @cached_property
    def rough(self) -> Relaxation:
        """This is the relaxation in float32. Asking for it tightens the bounds of both."""
        rough = self.relaxation.to(torch.float32)
        self._tighten(rough)
        return rough

    def _tighten(self, rough: Relaxation) -> None:
        """Optimise the slopes for each neuron's own bounds. `rough` is the copy in float32, and is kept in step."""
        exact = self.relaxation
        for block, rough_block in list(zip(exact.blocks, rough.blocks))[1:]:
            for start in range(0, len(block.forms), _AT_ONCE // 2):
                require_time(self._deadline)
                rows = slice(start, min(start + _AT_ONCE // 2, len(block.forms)))
                earlier, forms = rough.before(rough_block), rough_block.forms[rows].with_negatives()
                cases = earlier.unsplit(len(forms))
                earlier.optimise(forms, cases, _TIGHTENING_STEPS, _TIGHTENING_RATE)
                lower, negated = exact.before(block).certified(block.forms[rows].with_negatives(), cases).chunk(2)
                exact.lower[block.span][rows].clamp_(min=lower[:, None])
                exact.upper[block.span][rows].clamp_(max=-negated[:, None])
            rough.lower, rough.upper = exact.lower.float(), exact.upper.float()

    def _decide(self, position: int, source: int, middle: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
        lower, upper = (middle - radius)[0], (middle + radius)[0]
        kept: list[Forms] = []
        for neurons in ((lower < 0) & (upper > 0)).nonzero()[:, 0].split(_AT_ONCE):
            require_time(self._deadline)
            if not len(neurons):
                break
            picked = lower.new_zeros(len(neurons), len(lower)).scatter_(1, neurons[:, None], 1)
            forms = self.forms(source, picked)
            least, negated = self.relaxation.bound(
                forms.with_negatives(), self.relaxation.unsplit(2 * len(forms))
            ).bounds.chunk(2)
            lower[neurons], upper[neurons] = lower[neurons].maximum(least), upper[neurons].minimum(-negated)
            kept.append(forms[(lower[neurons] < 0) & (upper[neurons] > 0)])
            count = len(self.relaxation) + sum(map(len, kept))
            if count * (count + len(self._centre)) > _MOST_WEIGHTS:
                raise OutOfReach
        undecided = ((lower < 0) & (upper > 0)).nonzero()[:, 0]
        self._active[position], self._undecided[position] = lower >= 0, (undecided, len(self.relaxation))
        if len(undecided):
            joined = Forms(*(torch.cat(parts) for parts in zip(*(vars(forms).values() for forms in kept))))
            self.relaxation.add(joined, lower[undecided], upper[undecided])
        return lower[None], upper[None]
