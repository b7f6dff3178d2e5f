"""Measure the slopes along the cosine basis. Its directions are orthogonal, so no measurement undoes another."""

import math
from collections.abc import Generator

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.layout import Layout
from jostle.attacks.protocol import Cohort, Probe, Reply, State
from jostle.attacks.scores.memory.belief import Belief
from jostle.attacks.scores.memory.position import Position
from jostle.attacks.smoothness import Smoothness

_PROBE_SIZE = 0.05  # This share of a radius grows fivefold each time that the model's noise drowns it.
_MOST_NOISE = 0.5  # A step and its opposite may fail to cancel by this share of their difference.
_USUAL_BEND = 0.09  # An input that bends so much gives half its queries to the sweep.
_DRIFT = 2e-5  # Slopes change as the point moves, so each probe makes this share of the measured cosines due again.
_RIDGE = 0.02  # Bounds and grids make probes slightly alike. This keeps their least squares stable.
_VALUES_AT_ONCE = 2**22
_NEIGHBOURS = (0.07, 0.14, 0.26, 0.51, 1.0, 0.51, 0.26, 0.14, 0.07)  # A cosine's power says so much about those nearby.


class Sweep(State):
    def __init__(self, cohort: Cohort, position: Position, layout: Layout, prior: Smoothness, belief: Belief) -> None:
        self._cohort, self._position, self._layout, self._belief = cohort, position, layout, belief
        self._prior = self._power = prior.power_of_cosines().flatten().to(position.point)
        self._evidence = self._prior.new_zeros(2, len(self._prior))  # The powers seen over the prior, and their count.
        self.unmeasured = torch.ones_like(position.point).flatten(1)  # It falls to 0 for a cosine that is measured.
        # These are running sums of the scores' distance from a straight line, and of its length.
        self.bend = position.point.new_zeros(len(cohort), 2)
        self.probe_size = position.point.new_full((len(cohort),), _PROBE_SIZE)
        self.is_readable = torch.zeros_like(cohort.live)  # The replies to short steps stand out from the noise.
        self.swept = torch.zeros_like(cohort.rows)  # This counts the queries that sweeps have taken.

    def odds(self) -> Tensor:
        """Return how many queries each input should give to the sweep for each one that it gives to moves."""
        bend, length = self.bend.unbind(1)
        return (_USUAL_BEND * length / (bend + 1e-30)) ** 3 * self.is_readable

    def test_straightness(self) -> Generator[Probe, Reply, None]:
        """Ask halfway back to the input. Where the scores are nearly straight, check that short steps can be read."""
        position, region = self._position, self._cohort.region
        clean = position.leads_in(self._cohort.clean_scores[:, None])
        halfway = position.leads_in((yield Probe(torch.lerp(position.point, region.clean, 0.5)[:, None])).scores)
        sizes = torch.cat([halfway - (position.leads + clean) / 2, position.leads - clean], 1).norm(dim=2)
        self.bend = sizes + self.bend / 2
        self.swept = self.swept + 1

        asked = ~self.is_readable & (self.bend[:, 0] < 2 * _USUAL_BEND * self.bend[:, 1])
        step = self._steps(self._due(1))
        reply = yield Probe(position.point[:, None] + torch.cat([step, -step], 1), asked)
        ahead, behind = (position.leads_in(reply.scores) - position.leads).unbind(1)
        is_clear = (ahead + behind).norm(dim=1) < _MOST_NOISE * (ahead - behind).norm(dim=1)
        self.is_readable = self.is_readable | (reply.valid.all(1) & is_clear)
        self.probe_size = torch.where(asked & ~is_clear, 5 * self.probe_size, self.probe_size).clamp(max=1)
        self.swept = self.swept + 2 * asked

    def measure(self, count: int, only: Tensor, surrogate_slopes: Tensor | None) -> Generator[Probe, Reply, None]:
        """Measure the next `count` cosines for some inputs. What is measured is taken out of any `surrogate_slopes`."""
        belief, count = self._belief, min(count, len(self._prior))
        at_once = max(1, _VALUES_AT_ONCE // self.unmeasured.numel())
        for cosines in self._due(count).split(at_once, 1):
            moves, change = yield from self._ask(cosines, only)
            overlap = torch.bmm(moves, moves.mT)
            lengths = overlap.diagonal(dim1=1, dim2=2)
            lengths += _RIDGE * lengths.mean(1, True) + 1e-20
            inverse = torch.linalg.inv_ex(overlap).inverse
            belief.slopes.baddbmm_(torch.baddbmm(change, moves, belief.slopes.mT, alpha=-1).mT @ inverse, moves)
            if surrogate_slopes is not None:
                surrogate_slopes.baddbmm_(surrogate_slopes @ moves.mT @ inverse, moves, alpha=-1)
            self.unmeasured.scatter_(1, cosines, self.unmeasured.gather(1, cosines) * ~only[:, None])
            belief.ceiling = torch.where(only, self._power[cosines[:, -1]], belief.ceiling)
            self._note_powers(cosines, change.square().sum(2) / lengths)
        belief.recent_gains *= ~only[:, None, None]  # They were worked out under a higher ceiling.
        self.unmeasured += _DRIFT * count * (1 - self.unmeasured)
        self.swept = self.swept + count * only

    def _due(self, count: int) -> Tensor:
        return (self.unmeasured * self._power).topk(count, 1).indices

    def _ask(self, cosines: Tensor, only: Tensor) -> Generator[Probe, Reply, tuple[Tensor, Tensor]]:
        """Return the moves as the model saw them, in radii, and the changes in the leads. Both are 0 if not asked."""
        position, region = self._position, self._cohort.region
        signs = self._cohort.random.signs(cosines.shape[1]).view(*cosines.shape, *self._layout.along())
        reply = yield Probe(torch.addcmul(position.point[:, None], self._steps(cosines), signs), only)
        valid = reply.valid[..., None]
        moves = region.in_radii((reply.points - position.point[:, None]).transpose(0, 1)).transpose(0, 1)
        return moves.flatten(2) * valid, (position.leads_in(reply.scores) - position.leads) * valid

    def _steps(self, cosines: Tensor) -> Tensor:
        """Return these cosines at each input's size of probe, with the shape (inputs, count, ...)."""
        position, region, layout = self._position, self._cohort.region, self._layout
        steps, rest = position.point.new_ones(()), cosines.flatten()[:, None]
        for axis, length in reversed(list(enumerate(layout.shape))):
            frequency, rest = rest % length, rest // length
            angles = (torch.arange(length, device=rest.device) + 0.5) * (math.pi / length)
            wave = (frequency * angles).cos() * torch.where(frequency > 0, 2**0.5, 1.0)
            steps = steps * wave.view(-1, *layout.along(axis))
        size = torch.maximum(spread_over(self.probe_size, position.point) * region.share, region.resolution)
        return steps.view(*cosines.shape, *layout.shape) * size[:, None]

    def _note_powers(self, cosines: Tensor, powers: Tensor) -> None:
        """Inputs differ in scale, so only the way in which a block's power is shared out counts."""
        total = powers.sum(1, True)
        scaled = powers * (self._power[cosines].sum(1, True) / (total + 1e-30))
        found = torch.stack([scaled / self._prior[cosines], (total > 0).expand_as(scaled).to(scaled)])
        self._evidence.index_add_(1, cosines.flatten(), found.flatten(1))

    def learn_the_order(self) -> None:
        """Move each cosine's expected power halfway to what the whole cohort has found at it and its neighbours."""
        seen, count = self._evidence
        both = torch.stack([seen / count.clamp(min=1), count.clamp(max=1)]).view(2, *self._layout.shape)
        kernel = both.new_tensor(_NEIGHBOURS).view(1, 1, -1)
        for axis in self._layout.spatial:
            lines = both.movedim(axis + 1, -1)
            blurred = F.conv1d(lines.reshape(-1, 1, lines.shape[-1]), kernel, padding="same")
            both = blurred.view(lines.shape).movedim(-1, axis + 1)
        self._power = self._prior * ((both[0] + 0.1) / (both[1] + 0.1)).sqrt().flatten()
