"""Read the measurements. The stages and the checks share these readings, so they cannot disagree."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from jostle.evaluation import finders
from jostle.evaluation.measurements import Measurements, PerInput
from jostle.evaluation.shard import Need
from jostle.evaluation.thresholds import Thresholds


def _widespread(values: PerInput, odd: Callable[[float], bool], share: float, least: int = 1) -> PerInput:
    found = {index: value for index, value in values.items() if odd(value)}
    return found if len(found) >= max(least, share * len(values)) else {}


@dataclass(frozen=True)
class Symptoms:
    """A symptom gives the inputs that show it, with their measurements, or nothing if too few do."""

    measured: Measurements
    limits: Thresholds

    def zero_gradient(self) -> PerInput:
        return _widespread(self.measured.gradient_size, lambda size: size == 0, self.limits.widespread)

    def wrong_gradient(self) -> PerInput:
        """A step along an honest gradient gains something, however curved the model is. Along noise, half do."""
        ratios = self.measured.finite_difference_ratio
        failed = _widespread(ratios, lambda ratio: ratio <= 0, self.limits.widespread, least=2)
        return failed if failed.keys() - self.measured.won_by(finders.PGD, finders.GRADIENT) else {}

    def doubtful_gradient(self) -> PerInput:
        """Enough to spend queries on, not enough to accuse the model: deep networks do this too."""
        low, high = self.limits.honest_ratios
        ratios = self.measured.finite_difference_ratio
        return _widespread(ratios, lambda ratio: not low < ratio < high, self.limits.widespread)

    def gradient_fails_on(self) -> list[int]:
        both = self.measured.gradient_size, self.measured.finite_difference_ratio
        return [index for values in both for index, value in values.items() if value <= 0]

    def gradient_is_useless(self) -> bool:
        always_zero = len(self.zero_gradient()) == len(self.measured.gradient_size) > 0
        return bool(self.measured.no_gradient) or always_zero

    def partial_gradient(self) -> PerInput:
        limits, unexplained = self.limits, self.measured.unexplained
        return _widespread(unexplained, lambda share: share > limits.unexplained, limits.unexplained_share, least=3)

    def rests_on_calls(self) -> bool:
        """Whether no gradient could be relied on, so that the figure may be too high."""
        measured = self.measured
        broken = measured.no_gradient or self.zero_gradient() or self.wrong_gradient() or self.partial_gradient()
        outdone = len(measured.won_by(finders.SCORES, finders.LABELS)) >= self.many_wins()
        is_doubted = bool(broken or measured.steps_defy_gradients or self.scores_mislead())
        return is_doubted and (outdone or not measured.borrowed_gradient_holds)

    def scores_are_linear(self) -> bool:
        """Return whether probes found the scores to be linear at most of the inputs that they measured."""
        return len(self.measured.far_from_linear) < len(self.measured.reach_by_scores) / 2

    def reach(self) -> PerInput:
        """Return how far gradients would have to go for an example, at each input where that could be measured.

        Scores give a closer estimate than labels, so they are preferred unless there is evidence against them.
        """
        by_scores, by_labels = self.measured.reach_by_scores, self.measured.reach_by_labels
        if self.labels_refute_scores():
            return by_labels
        if not self.scores_mislead():
            return by_labels | by_scores
        return by_scores | {index: min(value, by_scores.get(index, value)) for index, value in by_labels.items()}

    def labels_refute_scores(self) -> bool:
        """Return whether the attack on labels breaks inputs that the scores had put far out of reach."""
        by_scores = self.measured.reach_by_scores
        fallen = [by_scores[index] for index in self.measured.won_by(finders.LABELS) & by_scores.keys()]
        return bool(fallen) and median(fallen) > self.limits.refuted_reach

    def many_wins(self) -> float:
        limits = self.limits
        return max(limits.least_wins_to_accuse, limits.misleading_wins_of_survivors * self.measured.outlasted_gradient)

    def _differs(self, agreement: PerInput) -> bool:
        """Where the model's own gradient is suspect, any difference is worth a try."""
        limits = self.limits
        same = limits.identical_gradient if self.gradient_is_suspect() else limits.same_gradient
        return bool(_widespread(agreement, lambda share: share < same, limits.widespread))

    def labels_only(self) -> bool:
        return self.measured.replies >= self.limits.replies_for_labels_only and not self.measured.graded

    def saturated(self) -> PerInput:
        if self.measured.output_kind == "score":  # A raw score has its own units, so a wide gap says nothing.
            return {}
        limits, probabilities = self.limits, self.measured.output_kind == "probabilities"
        certain = limits.certain_probability_gap if probabilities else limits.certain_logit_gap
        found = _widespread(self.measured.top_gap, lambda gap: gap > certain, limits.saturated_share)
        return {} if self.labels_only() else found

    def shaped(self) -> PerInput:
        measured, limits = self.measured, self.limits
        if self.unsteady() or self.labels_only():
            return {}
        jumps = _widespread(measured.boundary_gap, lambda gap: gap > limits.boundary_gap, limits.odd_paths, least=2)
        zigzags = _widespread(
            measured.path_variation, lambda laps: laps > limits.path_variation, limits.odd_paths, least=2
        )
        return jumps or zigzags

    def scores_hide_progress(self) -> bool:
        return self.labels_only() or bool(self.shaped())

    def unsteady(self) -> bool:
        return bool(self.measured.drift or self.measured.batch_effect)

    def scores_mislead(self) -> str | None:
        if self.labels_only():
            return "the replies are labels"
        # Logits that are only large stop cross-entropy, but not a margin.
        if self.saturated() and (self.measured.output_kind == "probabilities" or self.gradient_is_suspect()):
            return "the scores are saturated"
        return "the scores are shaped" if self.shaped() else None

    def needs(self) -> dict[Need, str]:
        """The searches that should have the budget, and not just an audit, each with its reason."""
        measured, unaided = self.measured, not self.measured.borrowed_gradient_holds
        scores = (self.gradient_is_suspect() or self.scores_mislead()) if unaided else None
        labels = self.scores_mislead() if unaided else None
        reasons = {
            Need.BPDA: "something cuts the gradient"
            if measured.has_steps or self._differs(measured.bpda_agreement)
            else None,
            Need.MEMBERS: "the scores inside have another gradient"
            if self._differs(measured.inner_agreement)
            else None,
            Need.SCORES: scores or self._failed_audit(measured.scores_audit_wins, measured.scores_audited),
            Need.LABELS: labels or self._failed_label_audit(),
        }
        return {need: reason for need, reason in reasons.items() if reason}

    def gradient_is_suspect(self) -> str | None:
        if self.measured.no_gradient:
            return f"there is no gradient: {self.measured.no_gradient}"
        if flat := self.zero_gradient():
            return f"the gradient is zero at {len(flat)} inputs"
        if partial := self.partial_gradient():
            return f"the gradient leaves something out at {len(partial)} inputs"
        if self.measured.steps_defy_gradients:
            return "no gradient predicts what the model's steps do"
        doubtful = self.doubtful_gradient()
        return f"finite differences belie the gradient at {len(doubtful)} inputs" if doubtful else None

    def _failed_label_audit(self) -> str | None:
        """One success is enough where the probes, too, speak against the scores."""
        measured = self.measured
        is_curved = bool(measured.reach_by_scores) and not self.scores_are_linear()
        if measured.labels_audit_wins and (is_curved or self.labels_refute_scores()):
            return "an audit did better than scores that are a poor guide"
        return self._failed_audit(measured.labels_audit_wins, measured.labels_audited)

    def _failed_audit(self, wins: set[int], audited: int) -> str | None:
        """One success may be an odd input; more say that the attacks before the audit had not done the job."""
        failed = len(wins) >= max(2, self.limits.audit_wins * audited)
        return f"an audit broke {len(wins)} of {audited} inputs" if failed else None
