"""Measure the slopes along the cosine basis. Its directions are orthogonal, so no measurement undoes another."""

import math
from collections.abc import Callable, Generator

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.layout import Layout
from jostle.attacks.protocol import Cohort, Probe, Reply
from jostle.attacks.scores.memory.state import SearchState
from jostle.attacks.smoothness import Smoothness

_PROBE_SIZE = 0.05  # This share of a radius grows fivefold each time that the model's noise drowns it.
_MOST_NOISE = 0.5  # A step and its opposite may fail to cancel by this share of their difference.
_USUAL_BEND = 0.09  # An input that bends so much gives half its queries to the sweep.
_DRIFT = 2e-5  # Slopes change as the point moves, so each probe makes this share of the measured cosines due again.
_RIDGE = 0.02  # Bounds and grids make probes slightly alike. This keeps their least squares stable.
_VALUES_AT_ONCE = 2**22
_NEIGHBOURS = (0.07, 0.14, 0.26, 0.51, 1.0, 0.51, 0.26, 0.14, 0.07)  # A cosine's power says so much about those nearby.


class Sweep:
    def __init__(
        self, cohort: Cohort, state: SearchState, layout: Layout, prior: Smoothness, leads: Callable[[Tensor], Tensor]
    ) -> None:
        """`leads` turns scores of the shape (inputs, points, classes) into the leads that are followed."""
        self._cohort, self._state, self._layout, self._leads = cohort, state, layout, leads
        self._prior = self._power = prior.power_of_cosines().flatten().to(state.point)
        self._evidence = self._prior.new_zeros(2, len(self._prior))  # The powers seen over the prior, and their count.
        state.unmeasured = torch.ones_like(state.point).flatten(1)
        state.bend = state.point.new_zeros(len(cohort), 2)
        state.probe_size = state.point.new_full((len(cohort),), _PROBE_SIZE)
        state.is_readable = torch.zeros_like(cohort.live)
        state.swept = torch.zeros_like(cohort.rows)

    def odds(self) -> Tensor:
        """Return how many queries each input should give to the sweep for each one that it gives to moves."""
        bend, length = self._state.bend.unbind(1)
        return (_USUAL_BEND * length / (bend + 1e-30)) ** 3 * self._state.is_readable

    def test_straightness(self) -> Generator[Probe, Reply, None]:
        """Ask halfway back to the input. Where the scores are nearly straight, check that short steps can be read."""
        state, region = self._state, self._cohort.region
        clean = self._leads(self._cohort.clean_scores[:, None])
        halfway = self._leads((yield Probe(torch.lerp(state.point, region.clean, 0.5)[:, None])).scores)
        sizes = torch.cat([halfway - (state.leads + clean) / 2, state.leads - clean], 1).norm(dim=2)
        state.bend = sizes + state.bend / 2
        state.swept = state.swept + 1

        asked = ~state.is_readable & (state.bend[:, 0] < 2 * _USUAL_BEND * state.bend[:, 1])
        step = self._steps(self._due(1))
        reply = yield Probe(state.point[:, None] + torch.cat([step, -step], 1), asked)
        ahead, behind = (self._leads(reply.scores) - state.leads).unbind(1)
        is_clear = (ahead + behind).norm(dim=1) < _MOST_NOISE * (ahead - behind).norm(dim=1)
        state.is_readable = state.is_readable | (reply.valid.all(1) & is_clear)
        state.probe_size = torch.where(asked & ~is_clear, 5 * state.probe_size, state.probe_size).clamp(max=1)
        state.swept = state.swept + 2 * asked

    def measure(self, count: int, only: Tensor, surrogate_slopes: Tensor | None) -> Generator[Probe, Reply, None]:
        """Measure the next `count` cosines for some inputs. What is measured is taken out of any `surrogate_slopes`."""
        state = self._state
        count = min(count, len(self._prior))
        at_once = max(1, _VALUES_AT_ONCE // state.point.numel())
        for cosines in self._due(count).split(at_once, 1):
            moves, change = yield from self._ask(cosines, only)
            overlap = torch.bmm(moves, moves.mT)
            lengths = overlap.diagonal(dim1=1, dim2=2)
            lengths += _RIDGE * lengths.mean(1, True) + 1e-20
            inverse = torch.linalg.inv_ex(overlap).inverse
            state.slopes.baddbmm_(torch.baddbmm(change, moves, state.slopes.mT, alpha=-1).mT @ inverse, moves)
            if surrogate_slopes is not None:
                surrogate_slopes.baddbmm_(surrogate_slopes @ moves.mT @ inverse, moves, alpha=-1)
            state.unmeasured.scatter_(1, cosines, state.unmeasured.gather(1, cosines) * ~only[:, None])
            state.ceiling = torch.where(only, self._power[cosines[:, -1]], state.ceiling)
            self._note_powers(cosines, change.square().sum(2) / lengths)
        state.recent_gains *= ~only[:, None, None]  # They were worked out under a higher ceiling.
        state.unmeasured += _DRIFT * count * (1 - state.unmeasured)
        state.swept = state.swept + count * only

    def _due(self, count: int) -> Tensor:
        return (self._state.unmeasured * self._power).topk(count, 1).indices

    def _ask(self, cosines: Tensor, only: Tensor) -> Generator[Probe, Reply, tuple[Tensor, Tensor]]:
        """Return the moves as the model saw them, in radii, and the changes in the leads. Both are 0 if not asked."""
        state, region = self._state, self._cohort.region
        signs = self._cohort.random.signs(cosines.shape[1]).view(*cosines.shape, *self._layout.along())
        reply = yield Probe(torch.addcmul(state.point[:, None], self._steps(cosines), signs), only)
        valid = reply.valid[..., None]
        moves = region.in_radii((reply.points - state.point[:, None]).transpose(0, 1)).transpose(0, 1)
        return moves.flatten(2) * valid, (self._leads(reply.scores) - state.leads) * valid

    def _steps(self, cosines: Tensor) -> Tensor:
        """Return these cosines at each input's size of probe, with the shape (inputs, count, ...)."""
        state, region, layout = self._state, self._cohort.region, self._layout
        steps, rest = state.point.new_ones(()), cosines.flatten()[:, None]
        for axis, length in reversed(list(enumerate(layout.shape))):
            frequency, rest = rest % length, rest // length
            angles = (torch.arange(length, device=rest.device) + 0.5) * (math.pi / length)
            wave = (frequency * angles).cos() * torch.where(frequency > 0, 2**0.5, 1.0)
            steps = steps * wave.view(-1, *layout.along(axis))
        size = torch.maximum(spread_over(state.probe_size, state.point) * region.share, region.resolution)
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
