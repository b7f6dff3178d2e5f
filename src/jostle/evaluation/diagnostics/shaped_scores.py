"""Notice scores that do not show how close a mistake is. An honest margin falls steadily to zero at the boundary."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import Cohort, Method, Probe, Search, labels_alone
from jostle.engine.objectives import Smallest, WithinRadius
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.batch_dependence import is_unsteady
from jostle.evaluation.diagnostics.constant_outputs import note_variety
from jostle.evaluation.diagnostics.labels_only import Grading, note_replies
from jostle.evaluation.diagnostics.saturated_scores import measure_gaps
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.launch import Guidance
from jostle.evaluation.measurements import Measurement, Measurements, PerInput, per_input, widespread
from jostle.evaluation.stage import Diagnostic
from jostle.evaluation.tally import LEAST_WINS_TO_ACCUSE, Family, Tally
from jostle.goals import Aim
from jostle.spaces import Box

_PATHS = 8  # So many inputs of a shard are followed to the decision boundary.
_HALVINGS = 12
_PLACES = torch.cat([torch.linspace(0, 0.9, 12), torch.tensor([0.98, 1.0])])  # A path is read at these places.
_LEAST_SPARE = 96  # With so many queries left, a path takes about a quarter of them at most.
_FAR = 255  # Where no input of another class is at hand, a path leads to so many radii of noise.
_WIDEST_GAP = 0.25
_MOST_VARIATION = 2.5  # An honest margin gives 1.
_ODD_PATHS = 0.6  # This share of the paths must be odd.
_LABEL_WINS = {WithinRadius: 0.1, Smallest: 0.3}  # The attack on labels must win this share of the survivors.


@dataclass
class BoundaryPaths(Measurement):
    boundary_gap: PerInput = per_input()  # This is the margin just before the boundary, over the clean one.
    path_variation: PerInput = per_input()  # This is the margin's total variation on the way there, over its range.


def shaped_inputs(measured: Measurements) -> PerInput:
    if is_unsteady(measured) or measured[Grading].labels_only:
        return {}
    paths = measured[BoundaryPaths]
    jumps = widespread(paths.boundary_gap, lambda gap: gap > _WIDEST_GAP, _ODD_PATHS, least=2)
    return jumps or widespread(paths.path_variation, lambda laps: laps > _MOST_VARIATION, _ODD_PATHS, least=2)


def probe_the_boundary(context: StageContext) -> None:
    """Follow the margin from an input to the decision boundary.

    The other diagnostics of scores see these replies too.
    """
    usable = context.outcomes.usable.nonzero()[:, 0]
    if not len(usable):
        return
    measure_gaps(context, usable)
    paths = _Paths(context, context.outcomes.clean_scores[usable])
    if not issubclass(context.threat.for_probes().space, Box) and context.spare > _LEAST_SPARE:
        rows = usable[torch.linspace(0, len(usable) - 1, min(_PATHS, len(usable))).long()]
        guidance = Guidance(Family.SCORES, probing=True)
        launch.probe(context, guidance, Method(paths.follow), rows, context.plan.budget, early_stop=False)
    paths.keep_witnesses()
    note_replies(context, torch.cat(paths.top_twos))
    note_variety(context, torch.cat(paths.top_twos), torch.cat(paths.winners))


class _Paths:
    def __init__(self, context: StageContext, clean_scores: Tensor) -> None:
        self._context, self._labels_only = context, labels_alone(clean_scores)
        self._classes = context.outcomes.clean_scores.nan_to_num().argmax(1)
        self._sides: list[tuple[Tensor, Tensor, Tensor]] = []
        self.top_twos: list[Tensor] = []
        self.winners: list[Tensor] = []
        self._see(clean_scores)

    def follow(self, cohort: Cohort) -> Search:
        own, far = self._classes[cohort.rows], self._far_points(cohort)

        def at(places: Tensor) -> Probe:
            return Probe(torch.lerp(cohort.region.clean[:, None], far, spread_over(places, far).to(far)))

        low, high, beyond = torch.zeros_like(own[:, None]).float(), torch.ones_like(own[:, None]).float(), own
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            reply = yield at(middle)
            crossed = self._confidence(reply.scores, own) <= 0
            beyond = torch.where(crossed[:, 0], reply.scores[:, 0].argmax(1), beyond)
            low, high = torch.where(crossed, low, middle), torch.where(crossed, middle, high)
        found = ((low > 0) & (high < 1))[:, 0]
        sides = cohort.region.limit_probes_(at(torch.cat([low, high], 1)).points)
        self._sides.append((sides[found], cohort.rows[found], torch.stack([own, beyond], 1)[found]))

        reply = yield at(low * _PLACES.to(low))
        whole = reply.valid.all(1) & (high[:, 0] < 1)
        self._measure(cohort.rows[whole], self._confidence(reply.scores, own)[whole])

    def keep_witnesses(self) -> None:
        context, witnesses = self._context, self._context.shard.witnesses
        if self._labels_only and self._sides and not context.radius:
            points, owners, winners = (torch.cat(part).cpu() for part in zip(*self._sides))
            witnesses.boundary_points = points.to(context.clean.dtype).view(-1, *context.clean.shape[1:])
            witnesses.boundary_owners, witnesses.boundary_winners = owners.repeat_interleave(2), winners.flatten()

    def _far_points(self, cohort: Cohort) -> Tensor:
        """Return an input of another class for each input, or noise where there is none."""
        clean, unlike = cohort.region.clean, self._classes != self._classes[cohort.rows, None]
        drawn, other = (cohort.random.uniform(len(self._classes)) + unlike).max(1)
        noise = clean + cohort.region.random_offset(cohort.random) * _FAR
        far = torch.where(spread_over(drawn >= 1, clean), self._context.clean[other].to(clean).view_as(clean), noise)
        return cohort.region.limit_probes_(far[:, None])

    def _confidence(self, scores: Tensor, own: Tensor) -> Tensor:
        self._see(scores.flatten(0, 1))
        return -Aim.LEAVE.margin(scores, own)

    def _see(self, scores: Tensor) -> None:
        top = scores.topk(2, 1)
        self.top_twos.append(top.values)
        self.winners.append(top.indices[:, 0])

    def _measure(self, rows: Tensor, path: Tensor) -> None:
        context, measured = self._context, self._context.measured
        still_moving = path[:, -1] != path[:, -2]
        measured[BoundaryPaths].boundary_gap |= context.outcomes.by_input(
            rows, torch.where(still_moving, path[:, -1] / path[:, 0], 0)
        )
        variation = path.diff(dim=1).abs().sum(1) / (path.amax(1) - path.amin(1) + 1e-30)
        measured[BoundaryPaths].path_variation |= context.outcomes.by_input(rows, variation)


def finding(facts: Facts) -> Finding | None:
    measured = facts.measured
    advice = "Trust only attacks that ignore the scores, or evaluate the raw logits."
    if facts.overruled or facts.truncated:  # Such scores were never meant to meet at the boundary.
        return None
    if odd := shaped_inputs(measured):
        tried = len(measured[BoundaryPaths].path_variation)
        summary = (
            f"On {len(odd)} of {tried} paths to the decision boundary, the margin did not fall steadily to zero: "
            "the scores do not show how close a mistake is."
        )
        return Finding("shaped_scores", "masked", summary, advice, {"odd_paths": len(odd), "paths": tried}, sorted(odd))
    beaten = measured[Tally].won_by(Family.LABELS)
    many = max(LEAST_WINS_TO_ACCUSE, _LABEL_WINS[type(facts.objective)] * facts.survivors)
    if len(beaten) >= many and not facts.scores_mislead:
        summary = f"After an attack that follows the scores, one that ignores them {facts.broke} {len(beaten)} inputs."
        return Finding("shaped_scores", "masked", summary, advice, {"broken_by_labels": len(beaten)}, sorted(beaten))
    return None


DIAGNOSTIC = Diagnostic(finding)
