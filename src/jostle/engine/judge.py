"""Whether a point is a success. It must be allowed, and a fresh call must be fooled; for a random model, most calls."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.attacks.protocol import labels_alone
from jostle.engine.meter import QueryMeter
from jostle.engine.outcomes import Status
from jostle.engine.rounding import FINE_ROUNDING, WIDEST_RANGE, could_be_rounding, note_batch_changes
from jostle.models.oracle import ModelState
from jostle.threats import Threat

DRAWS = 16  # on which a random model's success is verified
RECOUNT_DRAWS = 64  # on which its stored example is
_MOSTLY = 0.5  # of the final draws, for a point that never passed verification to count as an example
_STILL_FOOLS = 0.25  # of the draws of a recount. An example fooled most draws once, and this leaves room for chance
_FLOAT32_NOISE = 1e-5  # of the scores' range: how far summing in another order moves a margin
# Two replies really differ beyond these multiples of float32's noise, and of the rounding that was measured.
_NOISE_FACTOR, _ROUNDING_FACTOR = 10, 3
_THIN_MARGIN = 1e-3  # of the scores' size. Emulated TF32 moved single margins by a sixth to a half of this
_OTHER_BATCH_SIZES = (1, 2)  # libraries have kernels of their own for a single row


@dataclass(frozen=True)
class RandomRule:
    """How a random model is judged."""

    needed: int  # of DRAWS, for a search to stop
    final_draws: int  # for the expected accuracy at each input's frozen point


SINGLE_ATTACK = RandomRule(needed=12, final_draws=0)
EVALUATION = RandomRule(needed=DRAWS, final_draws=64)  # stopping at "mostly wrong" would overstate the accuracy


def rounding_noise(model: ModelState, scores: Tensor) -> Tensor:
    """Return how far a batch of another size might move the margin of each row."""
    return _float32_noise(model, scores) + model.batch_noise + model.rounding


def tolerance(model: ModelState, scores: Tensor, same_batch: bool = False) -> Tensor:
    """Return how far each row's margin must move to have really changed."""
    noise = _float32_noise(model, scores.nan_to_num()) + model.batch_noise
    return _NOISE_FACTOR * noise + (1 if same_batch else _ROUNDING_FACTOR) * model.rounding + 1e-12


def _float32_noise(model: ModelState, scores: Tensor) -> Tensor:
    lowest, highest = scores.aminmax(dim=-1)
    step = min(model.reading.precision, torch.finfo(torch.float32).eps)
    return (highest - lowest).clamp(max=WIDEST_RANGE) * _FLOAT32_NOISE + highest.abs() * step


def apart(one: Tensor, other: Tensor) -> Tensor:
    """The most that any margin differs, for each row. A model of labels may have shown new classes since."""
    classes = min(one.shape[1], other.shape[1])
    least, most = (one[:, :classes] - other[:, :classes]).nan_to_num().aminmax(dim=1)
    return most - least


def is_allowed(threat: Threat, clean: Tensor, index: Tensor, points: Tensor) -> Tensor:
    region = threat.around(clean, index)
    return region.contains(points.to(region.clean.dtype).reshape(region.clean.shape))


def still_fools(meter: QueryMeter, rows: Tensor, points: Tensor) -> Tensor:
    """For examples that come back from a file."""
    draws = RECOUNT_DRAWS if meter.oracle.state.random else 1
    fooled = torch.stack([meter.margins(rows, meter.check(rows, points)) > 0 for _ in range(draws)])
    return fooled.float().mean(0) > _STILL_FOOLS


@dataclass(frozen=True)
class Judge:
    """For one shard at one radius."""

    meter: QueryMeter
    threat: Threat
    radius: int  # its position among the radii
    x: Tensor
    rule: RandomRule

    @property
    def cost(self) -> int:
        """The queries to keep for verifying one success. Where batches round differently, it is tried in several."""
        model = self.meter.oracle.state
        if model.random:
            return DRAWS
        return 1 + sum(_OTHER_BATCH_SIZES) if model.batch_rounding else 1

    def is_clear(self, margins: Tensor, scores: Tensor) -> Tensor:
        """Whether a success would hold in a batch of another size."""
        return margins > rounding_noise(self.meter.oracle.state, scores)

    def verify(self, rows: Tensor, finder: str, budget: int) -> None:
        """Judge the best points of `rows`, and notice a model that answers at random."""
        outcomes, model = self.meter.outcomes, self.meter.oracle.state
        rows = rows[outcomes.queries[rows] < budget]
        if not len(rows):
            return
        allowed = is_allowed(self.threat, self.x[rows], outcomes.index[rows], outcomes.best[rows])
        fresh = self.fresh_margins(rows, outcomes.best[rows], 1)[0]
        fooled_once = allowed & fresh.isfinite() & (torch.maximum(outcomes.margin[rows], fresh) > 0)
        self._explain_drift(rows, fresh, budget)
        outcomes.margin[rows] = torch.where(allowed, fresh, -math.inf)
        self.try_other_batches(rows, budget)
        fooled = outcomes.margin[rows] > 0
        if model.random:
            fooled &= outcomes.queries[rows] + DRAWS - 1 <= budget
            if len(again := rows[fooled]):
                more = self.fresh_margins(again, outcomes.best[again], DRAWS - 1)
                outcomes.margin[again] = more.mean(0)
                fooled[fooled.clone()] = (more > 0).sum(0) + 1 >= self.rule.needed
        outcomes.mark_wavering(rows[fooled_once & ~fooled], self.radius)
        outcomes.status[rows[~fooled]] = Status.OPEN
        outcomes.distance[rows[~fooled]] = math.inf
        self._credit(rows[fooled & (outcomes.status[rows] == Status.OPEN)], finder)

    def try_other_batches(self, rows: Tensor, budget: int) -> None:
        """Ask about the best points that rounding could undo in batches of other sizes, and keep the lowest margins."""
        outcomes = self.meter.outcomes
        for size in _OTHER_BATCH_SIZES:
            affordable = outcomes.queries[rows] + size <= budget
            for row in rows[self._could_be_undone(rows) & affordable]:
                copies = row.repeat(size)
                margins = self.fresh_margins(copies, outcomes.best[copies], 1)
                outcomes.margin[row] = torch.minimum(outcomes.margin[row], margins.min())

    def _could_be_undone(self, rows: Tensor) -> Tensor:
        """Return which of the rows' best points fool the model, but may not do so in another batch."""
        outcomes, model = self.meter.outcomes, self.meter.oracle.state
        margins = outcomes.margin[rows]
        if model.random:  # its examples are judged on many draws
            return torch.zeros_like(margins, dtype=torch.bool)
        if self._hides_margins():
            return margins > 0
        unmeasured = 0 if model.batches_compared else _THIN_MARGIN * model.score_size
        return (margins > 0) & (margins <= max(2 * model.rounding, unmeasured))

    def _explain_drift(self, rows: Tensor, fresh: Tensor, budget: int) -> None:
        """Put a change in the margins of the best points down to rounding in another batch, or else to randomness."""
        outcomes, model = self.meter.outcomes, self.meter.oracle.state
        clean = outcomes.clean_scores[rows]
        drift = (fresh - outcomes.margin[rows]).abs().nan_to_num(posinf=0)
        if model.random or (drift <= tolerance(model, clean)).all():
            return
        # A label shows chance only by changing, so it takes more calls to rule that out.
        repeats = DRAWS if self._hides_margins() else 1
        if not (self._hides_margins() or could_be_rounding(model, drift)):
            model.random = True
        elif (outcomes.queries[rows] + repeats <= budget).all():
            # Rounding gives the same reply to the same batch, and chance does not.
            again = self.fresh_margins(rows, outcomes.best[rows], repeats)
            model.random = bool(((again - fresh).abs() > tolerance(model, clean, same_batch=True)).any())
            if not model.random and could_be_rounding(model, drift):
                note_batch_changes(model, drift)
        else:  # with no queries left to tell, only what TF32 could do passes for rounding
            model.random = bool((drift > _ROUNDING_FACTOR * FINE_ROUNDING * model.score_size).any())

    def _hides_margins(self) -> bool:
        """Return whether the replies are labels, for which a search walks along the boundary, unseen but very near."""
        clean = self.meter.outcomes.clean_scores
        labels = self.meter.oracle.state.reading.kind == "labels" or (len(clean) > 1 and labels_alone(clean))
        return labels and self.threat.probes_may_leave

    def improve(self, rows: Tensor, points: Tensor) -> Tensor:
        """Put allowed `points` in place of these rows' examples, where they clearly fool the model. Returns where."""
        outcomes = self.meter.outcomes
        scores = self.meter.scores(rows, points)
        margins = self.meter.margins(rows, scores)
        kept = self.is_clear(margins, scores) & is_allowed(self.threat, self.x[rows], outcomes.index[rows], points)
        rows, points = rows[kept], points[kept]
        outcomes.keep(rows, points, margins[kept], scores[kept])
        outcomes.distance[rows] = self.threat.distance(points, self.x[rows], outcomes.index[rows])
        return kept

    def undecided(self) -> Tensor:
        """The rows whose accuracy at this radius a random model's final draws decide."""
        outcomes = self.meter.outcomes
        return ((outcomes.status == Status.OPEN) | (outcomes.broken_at == self.radius)).nonzero()[:, 0]

    def wavering(self) -> Tensor:
        """Return which inputs fooled the model in some batches, and have no example that holds in all of them."""
        outcomes = self.meter.outcomes
        if self.meter.oracle.state.random:  # Its final draws decide.
            return torch.zeros_like(outcomes.fooled)
        return outcomes.wavered_within(self.radius) & ~outcomes.fooled

    def close(self, draws: int, finder: str, last: bool) -> None:
        """Record each input's accuracy at this radius. `draws` are for a random model, whose points are now frozen."""
        outcomes = self.meter.outcomes
        accuracy = ((outcomes.status == Status.OPEN) | (outcomes.status == Status.PROVED)).float()
        rows = self.undecided()
        if draws > 0 and len(rows):
            fooled = (self.fresh_margins(rows, outcomes.best[rows], draws) > 0).float().mean(0)
            accuracy[rows] = 1 - fooled
            moved = (outcomes.best[rows] != self.x[rows]).reshape(len(rows), -1).any(1)
            self._credit(rows[(fooled > _MOSTLY) & moved & (outcomes.status[rows] == Status.OPEN) & last], finder)
        if self.radius:  # what fools the model at a smaller radius does so at this one
            accuracy = torch.minimum(accuracy, outcomes.accuracy[:, self.radius - 1])
        spoilt = (outcomes.errors > 0) & ~outcomes.fooled
        outcomes.accuracy[:, self.radius] = accuracy * ~(spoilt | self.wavering())

    def fresh_margins(self, rows: Tensor, points: Tensor, draws: int) -> Tensor:
        """(draws, rows). Unusable replies give minus infinity."""
        meter = self.meter
        margins = [meter.margins(rows, scores) for scores in meter.draws(rows, points, draws)]
        return torch.stack(margins).nan_to_num(-math.inf).to(meter.outcomes.margin.dtype)

    def _credit(self, rows: Tensor, finder: str) -> None:
        outcomes = self.meter.outcomes
        distance = self.threat.distance(outcomes.best[rows], self.x[rows], outcomes.index[rows])
        outcomes.mark_broken(rows, finder, self.radius, distance)
