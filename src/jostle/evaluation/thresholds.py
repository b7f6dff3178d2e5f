"""The numbers by which measurements become symptoms and findings. Each run stores those that it used.

Unless a comment says otherwise, each was set between the zoo's plain models and its masking defences.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Thresholds:
    widespread: float = 0.25  # the share of the inputs tried at which a gradient must fail
    honest_ratios: tuple[float, float] = (0.03, 10.0)  # finite differences; deep plain networks reach both ends
    unexplained: float = 0.12
    unexplained_share: float = 0.55  # of the inputs tried
    roughness: float = 0.15  # The next three are the limits of the measures in trust.py.
    shortfall: float = 1.15
    boundary_miss: float = 0.25
    trusted_share: float = 0.6  # A borrowed gradient must be within those limits at this share of the inputs tried.
    same_gradient: float = 0.9  # the share of signs that agree
    identical_gradient: float = 0.995
    certain_probability_gap: float = 16.7  # at which float32's softmax rounds to 1
    certain_logit_gap: float = 100.0  # at which the gradient of its cross-entropy is 0
    saturated_share: float = 1 / 3
    boundary_gap: float = 0.25
    path_variation: float = 2.5  # an honest margin gives 1
    odd_paths: float = 0.6  # as a share of those followed
    replies_for_labels_only: int = 5

    audit_wins: float = 0.02  # of those audited, and at least two, for a full search to follow
    misleading_wins_of_survivors: float = 0.15
    misleading_wins_of_all: float = 0.05
    weak_wins_of_all: float = 0.01
    label_wins: float = 0.1  # of the survivors, for scores to count as shaped
    least_wins_to_accuse: int = 5

    # These say how far the estimates in reach/ lean against the model. They were set on benchmarks/floor.py.
    reach_standard_errors: float = 0.75  # So many are added to a gain that was estimated from a sample.
    reach_beyond_linear: float = 1.02  # Distances are divided by this, as gradients may do better from another point.
    reach_for_curvature: float = 0.6  # A gain grows by this share if long steps have nothing in common with short ones.
    reach_for_interactions: float = 1.25  # A gain that sums the effects of single values is multiplied by this.
    reach_by_labels: float = 1.3  # Distances are divided by this, as labels show the boundary of one rival only.
    # Where a model is linear, the changes along short steps correlate so well with those along middling and long ones.
    linear_agreement: tuple[float, float] = (0.75, 0.35)
    curved_in_doubt: float = 0.08  # Of the inputs that seem out of reach where it is not, this share is not believed.
    refuted_reach: float = 1.5  # Scores are not believed if they put a typical input that labels broke beyond this.

    batch_effect: float = 0.05  # of the scores' range. Dynamic quantisation stays under it, and batch norm does not
    near_chance: tuple[float, float] = (0.03, 0.1)  # two standard errors above guessing, held within these
    least_final_draws: int = 16
    late_wins: float = 0.04  # of the inputs, and at least three
    late_gain: float = 0.3  # with no radius: of the distance, for the median input
    least_budget_for_gradients: int = 150  # for an input at one radius: below these, the zoo's figures rise
    least_budget_for_scores: int = 500
    least_budget_for_labels: int = 2000
    least_budget_for_each_value: int = 20  # which caps the last two for small inputs


# Every input is then at its boundary, so an audit wins far more often than at a fixed radius, where few are.
WITH_NO_RADIUS = Thresholds(audit_wins=0.3, misleading_wins_of_survivors=0.3, weak_wins_of_all=0.05, label_wins=0.3)
