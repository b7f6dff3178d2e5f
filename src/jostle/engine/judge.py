"""Judge a shard's points. A success must be allowed by the threat, and hold when the model is asked again."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.attacks.protocol import labels_alone
from jostle.engine.meter import QueryMeter
from jostle.engine.outcomes import Status
from jostle.engine.rounding import (
    FINE_ROUNDING,
    ROUNDING_FACTOR,
    could_be_rounding,
    note_batch_changes,
    rounding_noise,
    tolerance,
)
from jostle.engine.verifiers import DRAWS, Majority, MajorityRule, Once, Verifier
from jostle.spaces import Ball, Box
from jostle.threats import Threat

_MOSTLY = 0.5  # A point that never passed verification is an example if it fools this share of the final draws.
_STILL_FOOLS = 0.25  # An example once fooled most draws, so this share of a recount leaves room for chance.
_OF_AN_EXAMPLE = "best", "margin", "answer", "distance", "status"


def still_fools(meter: QueryMeter, rows: Tensor, examples: Tensor) -> Tensor:
    """Return which of some examples, read back from a file, fool the model."""
    draws = (Majority if meter.oracle.state.random else Once).recount_draws
    fooled = torch.stack([meter.margins(rows, meter.check(rows, examples)) > 0 for _ in range(draws)])
    return fooled.float().mean(0) > _STILL_FOOLS


@dataclass(frozen=True)
class Judge:
    """A judge serves one shard at one radius."""

    meter: QueryMeter
    threat: Threat
    radius: int  # This is the threat's position among the run's radii.
    clean: Tensor  # These are the points that leave the shard's inputs as they are.
    rule: MajorityRule

    @property
    def verifier(self) -> Verifier:
        """The choice is made afresh each time, since a model may show only in mid-run that it is random."""
        if self.meter.oracle.state.random:
            return Majority(self.meter, self.rule)
        return Once(self.meter, lambda: self._hides_margins)

    def space(self, rows: Tensor, radii: Tensor | None = None) -> Ball:
        return self.threat.around(self.clean[rows], self.meter.outcomes.index[rows], radii)

    def allows(self, rows: Tensor, points: Tensor) -> Tensor:
        return self.threat.allows(points, self.clean[rows], self.meter.outcomes.index[rows])

    def distance(self, rows: Tensor, points: Tensor) -> Tensor:
        return self.threat.distance(points, self.clean[rows], self.meter.outcomes.index[rows])

    def is_clear(self, margins: Tensor, scores: Tensor) -> Tensor:
        """Return which successes would hold in a batch of another size."""
        return margins > rounding_noise(self.meter.oracle.state, scores)

    def verify(self, rows: Tensor, attack_name: str, budget: int) -> None:
        """Judge the best points of `rows`, and notice a model that answers at random."""
        outcomes = self.meter.outcomes
        rows = rows[outcomes.queries[rows] < budget]
        if not len(rows):
            return
        points = outcomes.best.index_select(0, rows)
        allowed = self.allows(rows, points)
        fresh = self.meter.fresh_margins(rows, points, 1)[0]
        fooled_once = allowed & fresh.isfinite() & (torch.maximum(outcomes.margin[rows], fresh) > 0)
        self._explain_drift(rows, fresh, budget)
        outcomes.margin[rows] = torch.where(allowed, fresh, -math.inf)
        fooled = self.verifier.confirm(rows, budget)
        outcomes.mark_wavering(rows[fooled_once & ~fooled], self.radius)
        outcomes.status[rows[~fooled]] = Status.OPEN
        outcomes.distance[rows[~fooled]] = math.inf
        self._credit(rows[fooled & (outcomes.status[rows] == Status.OPEN)], attack_name)

    def claim(self, row: int, point: Tensor, margin: float, answer: int, attack_name: str, budget: int) -> bool:
        """Verify a point that fooled the model once. It takes the place of an earlier example only if it holds."""
        outcomes = self.meter.outcomes
        if outcomes.queries[row] >= budget:
            return False
        rows, had_an_example = outcomes.index.new_tensor([row]), bool(outcomes.fooled[row])
        earlier = {name: getattr(outcomes, name)[row].clone() for name in _OF_AN_EXAMPLE}
        outcomes.keep_one(row, point, margin, answer)
        self.verify(rows, attack_name, budget)
        if outcomes.fooled[row]:
            outcomes.distance[rows] = self.distance(rows, outcomes.best[rows])
            return True
        for name, value in earlier.items() if had_an_example else ():
            getattr(outcomes, name)[row] = value
        return False

    def _explain_drift(self, rows: Tensor, fresh: Tensor, budget: int) -> None:
        """Put a change in the margins of the best points down to rounding in another batch, or else to randomness."""
        outcomes, model = self.meter.outcomes, self.meter.oracle.state
        clean = outcomes.clean_scores[rows]
        drift = (fresh - outcomes.margin[rows]).abs().nan_to_num(posinf=0)
        if model.random or (drift <= tolerance(model, clean)).all():
            return
        # A label shows chance only by changing, so it takes more calls to rule that out.
        repeats = DRAWS if self._hides_margins else 1
        if not (self._hides_margins or could_be_rounding(model, drift)):
            model.random = True
        elif (outcomes.queries[rows] + repeats <= budget).all():
            # Rounding gives the same reply to the same batch, and chance does not.
            again = self.meter.fresh_margins(rows, outcomes.best[rows], repeats)
            model.random = bool(((again - fresh).abs() > tolerance(model, clean, same_batch=True)).any())
            if not model.random and could_be_rounding(model, drift):
                note_batch_changes(model, drift)
        else:  # With no queries left to tell, only what TF32 could do passes for rounding.
            model.random = bool((drift > ROUNDING_FACTOR * FINE_ROUNDING * model.score_size).any())

    @property
    def _hides_margins(self) -> bool:
        """This is true if the replies are labels, for which a search walks along the boundary, unseen but very near."""
        clean = self.meter.outcomes.clean_scores
        labels = self.meter.oracle.state.reading.kind == "labels" or (len(clean) > 1 and labels_alone(clean))
        return labels and not issubclass(self.threat.space, Box)

    def improve(self, rows: Tensor, points: Tensor) -> Tensor:
        """Put allowed points in place of these rows' examples where they clearly fool the model, and return where."""
        outcomes = self.meter.outcomes
        scores = self.meter.scores(rows, points)
        margins = self.meter.margins(rows, scores)
        kept = self.is_clear(margins, scores) & self.allows(rows, points)
        rows, points = rows[kept], points[kept]
        outcomes.keep(rows, points, margins[kept], scores[kept])
        outcomes.distance[rows] = self.distance(rows, points)
        return kept

    def undecided(self) -> Tensor:
        """Return the rows whose accuracy at this radius the final draws decide, if there are any."""
        outcomes = self.meter.outcomes
        return ((outcomes.status == Status.OPEN) | (outcomes.broken_at == self.radius)).nonzero()[:, 0]

    def has_moved(self) -> Tensor:
        """Return the inputs whose best point is not the clean one."""
        return (self.meter.outcomes.best != self.clean).reshape(len(self.clean), -1).any(1)

    def close(self, draws: int, attack_name: str, last: bool) -> None:
        """Record each input's accuracy at this radius. `draws` are for a random model, whose points are now frozen."""
        outcomes = self.meter.outcomes
        accuracy = ((outcomes.status == Status.OPEN) | (outcomes.status == Status.PROVED)).float()
        rows = self.undecided()
        if draws > 0 and len(rows):
            fooled = (self.meter.fresh_margins(rows, outcomes.best[rows], draws) > 0).float().mean(0)
            accuracy[rows] = 1 - fooled
            is_example = (fooled > _MOSTLY) & self.has_moved()[rows] & (outcomes.status[rows] == Status.OPEN)
            self._credit(rows[is_example & last], attack_name)
        if self.radius:  # What fools the model at a smaller radius does so at this one.
            accuracy = torch.minimum(accuracy, outcomes.accuracy[:, self.radius - 1])
        spoilt = (outcomes.errors > 0) & ~outcomes.fooled
        outcomes.accuracy[:, self.radius] = accuracy * ~(spoilt | self.verifier.wavering(self.radius))

    def _credit(self, rows: Tensor, attack_name: str) -> None:
        outcomes = self.meter.outcomes
        outcomes.mark_broken(rows, attack_name, self.radius, self.distance(rows, outcomes.best[rows]))
