"""The diagnostics of a run. Findings of the same severity are listed in this order."""

from jostle.evaluation.diagnostics import (
    batch_dependence,
    calls_alone,
    candidates_outside,
    constant_outputs,
    fooled_in_some_batches,
    labels_only,
    misleading_gradient,
    model_changed,
    near_chance,
    no_gradient,
    non_finite_outputs,
    not_converged,
    own_decision,
    partial_gradient,
    proofs,
    random_outputs,
    rejected_inputs,
    saturated_scores,
    shaped_scores,
    short_search,
    unfinished,
    zero_gradient,
)

# These matter only where a search is guided by gradients or scores, which a model can hide or distort.
OF_A_GUIDED_SEARCH = (
    not_converged.DIAGNOSTIC,
    labels_only.DIAGNOSTIC,
    saturated_scores.DIAGNOSTIC,
    shaped_scores.DIAGNOSTIC,
    no_gradient.DIAGNOSTIC,
    zero_gradient.DIAGNOSTIC,
    misleading_gradient.DIAGNOSTIC,
    partial_gradient.DIAGNOSTIC,
    calls_alone.DIAGNOSTIC,
    short_search.DIAGNOSTIC,
)

DIAGNOSTICS = (
    model_changed.DIAGNOSTIC,
    proofs.BROKEN_PROOF,
    unfinished.DIAGNOSTIC,
    non_finite_outputs.DIAGNOSTIC,
    constant_outputs.DIAGNOSTIC,
    near_chance.DIAGNOSTIC,
    batch_dependence.DIAGNOSTIC,
    random_outputs.DIAGNOSTIC,
    *OF_A_GUIDED_SEARCH,
    proofs.NO_PROOF,
    fooled_in_some_batches.DIAGNOSTIC,
    own_decision.DIAGNOSTIC,
    rejected_inputs.DIAGNOSTIC,
    candidates_outside.DIAGNOSTIC,
)
