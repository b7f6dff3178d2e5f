"""Each check is a function from the facts to a finding, or to nothing. None makes a query of its own."""

from jostle.evaluation.checks import masking, proofs, remarks, soundness, tables
from jostle.evaluation.findings import Facts, Finding

CHECKS = (
    soundness.model_changed,
    proofs.broken_proof,
    soundness.wrong_preprocessing,
    soundness.unfinished,
    soundness.non_finite,
    soundness.constant,
    soundness.near_chance,
    soundness.batch_dependence,
    soundness.not_converged,
    masking.labels_only,
    masking.saturated_scores,
    masking.shaped_scores,
    masking.random_outputs,
    masking.no_gradient,
    masking.zero_gradient,
    masking.misleading_gradient,
    masking.partial_gradient,
    remarks.calls_alone,
    proofs.no_proof,
    remarks.fooled_in_some_batches,
    remarks.own_decision,
    remarks.rejected_inputs,
    remarks.candidates_outside,
    tables.no_room,
)


def run_checks(by_radius: list[Facts]) -> list[Finding]:
    """One finding for each cause: the gravest, and among equals that of the largest radius."""
    gravity = {"remark": 0, "masked": 1, "inconclusive": 2}
    found = ([finding for facts in reversed(by_radius) if (finding := check(facts))] for check in CHECKS)
    chosen = [max(same, key=lambda finding: gravity[finding.severity]) for same in found if same]
    return sorted(chosen, key=lambda finding: -gravity[finding.severity])
