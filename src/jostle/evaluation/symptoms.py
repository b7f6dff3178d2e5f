"""Read several diagnostics together. The stages and the findings share these readings, so they cannot disagree."""

from dataclasses import dataclass

from jostle.engine.objectives import Objective
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.audits import Audits, failed_audit
from jostle.evaluation.diagnostics.borrowed_gradients import BorrowedGradients, differs
from jostle.evaluation.diagnostics.labels_only import Grading
from jostle.evaluation.diagnostics.misleading_gradient import GradientGains, wrong_gradients
from jostle.evaluation.diagnostics.no_gradient import MissingGradient
from jostle.evaluation.diagnostics.partial_gradient import UnexplainedChange
from jostle.evaluation.diagnostics.saturated_scores import Saturation, saturated_inputs
from jostle.evaluation.diagnostics.shaped_scores import shaped_inputs
from jostle.evaluation.diagnostics.zero_gradient import GradientSizes
from jostle.evaluation.measurements import Measurements, PerInput
from jostle.evaluation.reach.estimates import Reach, labels_refute_scores
from jostle.evaluation.shard import Need
from jostle.evaluation.tally import Family, Tally


@dataclass(frozen=True)
class Symptoms:
    """A method that returns words gives the reason for a symptom, or None if it is absent."""

    measured: Measurements
    objective: Objective

    def gradient_is_suspect(self) -> str | None:
        measured = self.measured
        if reason := measured[MissingGradient].no_gradient:
            return f"there is no gradient: {reason}"
        if flat := measured[GradientSizes].widespread():
            return f"the gradient is zero at {len(flat)} inputs"
        if incomplete := measured[UnexplainedChange].widespread():
            return f"the gradient leaves something out at {len(incomplete)} inputs"
        if measured[BorrowedGradients].steps_defy_gradients:
            return "no gradient predicts what the model's steps do"
        doubtful = measured[GradientGains].doubtful()
        return f"finite differences contradict the gradient at {len(doubtful)} inputs" if doubtful else None

    def scores_mislead(self) -> str | None:
        measured = self.measured
        if measured[Grading].labels_only:
            return "the replies are labels"
        # Logits that are only large stop cross-entropy, but not a margin.
        are_probabilities = measured[Saturation].output_kind == "probabilities"
        if saturated_inputs(measured) and (are_probabilities or self.gradient_is_suspect()):
            return "the scores are saturated"
        return "the scores are shaped" if shaped_inputs(measured) else None

    def scores_hide_progress(self) -> bool:
        return self.measured[Grading].labels_only or bool(shaped_inputs(self.measured))

    def rests_on_calls(self) -> bool:
        """Return true if no gradient could be relied on, so that the figure may be too high."""
        measured, tally, borrowed = self.measured, self.measured[Tally], self.measured[BorrowedGradients]
        is_doubted = (
            measured[MissingGradient].no_gradient
            or measured[GradientSizes].widespread()
            or wrong_gradients(measured)
            or measured[UnexplainedChange].widespread()
            or borrowed.steps_defy_gradients
            or self.scores_mislead()
        )
        is_outdone = len(tally.won_by(Family.SCORES, Family.LABELS)) >= tally.telling_wins(self.objective)
        return bool(is_doubted) and (is_outdone or not borrowed.borrowed_gradient_holds)

    def reach(self) -> PerInput:
        """Return how far gradients would have to go for an example, at each input where that could be measured.

        Scores give a closer estimate than labels, so they are preferred unless there is evidence against them.
        """
        by_scores, by_labels = self.measured[Reach].reach_by_scores, self.measured[Reach].reach_by_labels
        if labels_refute_scores(self.measured):
            return by_labels
        if not self.scores_mislead():
            return by_labels | by_scores
        return by_scores | {index: min(value, by_scores.get(index, value)) for index, value in by_labels.items()}

    def needs(self) -> dict[Need, str]:
        """Return the searches that should have the budget, and not just an audit, each with its reason."""
        borrowed, audits, suspect = self.measured[BorrowedGradients], self.measured[Audits], self.gradient_is_suspect()
        misleading = self.scores_mislead()
        reasons = dict[Need, str | None]()
        if borrowed.has_steps or differs(borrowed.bpda_agreement, bool(suspect)):
            reasons[Need.BPDA] = "something cuts the gradient"
        if differs(borrowed.inner_agreement, bool(suspect)):
            reasons[Need.MEMBERS] = "the scores inside have another gradient"
        if borrowed.borrowed_gradient_holds:
            suspect = misleading = None
        reasons[Need.SCORES] = (
            suspect or misleading or failed_audit(audits.scores_audit_wins, audits.scores_audited, self.objective)
        )
        reasons[Need.LABELS] = misleading or self._failed_label_audit()
        return {need: reason for need, reason in reasons.items() if reason}

    def _failed_label_audit(self) -> str | None:
        """One success is enough where the probes, too, speak against the scores."""
        audits, reach = self.measured[Audits], self.measured[Reach]
        is_curved = bool(reach.reach_by_scores) and not reach.scores_are_linear
        if audits.labels_audit_wins and (is_curved or labels_refute_scores(self.measured)):
            return "an audit did better than scores that are a poor guide"
        return failed_audit(audits.labels_audit_wins, audits.labels_audited, self.objective)


def symptoms_of(context: StageContext) -> Symptoms:
    return Symptoms(context.measured, context.plan.objective)


def why_needed(context: StageContext, need: Need) -> str | None:
    forced = "the shards together call for it" if need in context.forced else None
    return symptoms_of(context).needs().get(need) or forced
