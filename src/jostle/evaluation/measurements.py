"""What the probes and attacks have shown at one radius, for one shard or pooled over many."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

T = TypeVar("T")
PerInput = dict[int, float]  # by the input's index in the whole data


def _merged_by(merge: Callable[[T, T], T], empty: Callable[[], T]) -> T:
    return field(default_factory=empty, metadata={"merge": merge})


def _union_by_key(one: dict[str, set[int]], other: dict[str, set[int]]) -> dict[str, set[int]]:
    for key, members in other.items():
        one.setdefault(key, set()).update(members)
    return one


# The first argument of a merge is the pool's own, so it may be changed in place.
def _per_input() -> PerInput:
    return _merged_by(dict.__ior__, PerInput)


def _inputs() -> set[int]:
    return _merged_by(set.__ior__, set[int])


def _sets_by_name() -> dict[str, set[int]]:
    return _merged_by(_union_by_key, dict[str, set[int]])


def _total() -> int:
    return _merged_by(lambda one, other: one + other, int)


def _largest() -> int:
    return _merged_by(lambda one, other: max(one, other), int)


def _anywhere() -> bool:
    return _merged_by(bool.__or__, bool)


def _first_said() -> str:
    return _merged_by(lambda one, other: one or other, str)


@dataclass(slots=True)
class Measurements:
    """Each field says how it is pooled."""

    # The clean pass, which holds at every radius
    drift: PerInput = _per_input()  # between two calls on the same batch, as a share of the scores' range
    batch_effect: PerInput = _per_input()  # the same, between two batches
    better_preprocessing: str = _first_said()
    output_kind: str = _first_said()
    inverted_scores: str = _first_said()

    # The boundary probe
    top_gap: PerInput = _per_input()  # between the two highest clean scores
    boundary_gap: PerInput = _per_input()  # the margin just before the boundary, over the clean one
    path_variation: PerInput = _per_input()  # the margin's total variation on the way there, over its range
    replies: int = _total()
    graded: bool = _anywhere()  # some replies say more than which class won
    varied: bool = _anywhere()

    # The gradient probe and the gradient attacks
    no_gradient: str = _first_said()  # why
    gradient_size: PerInput = _per_input()
    finite_difference_ratio: PerInput = _per_input()  # what a step gained, over what the gradient promised
    bpda_agreement: PerInput = _per_input()  # the share of signs in which BPDA's gradient is the model's own
    inner_agreement: PerInput = _per_input()  # the same for the sum of the class scores inside the model
    members: int = _largest()  # sets of such scores
    unexplained: PerInput = _per_input()  # the share of the scores' change along noise that the gradient misses
    borrowed_gradient_holds: bool = _anywhere()  # one from inside the model, or a surrogate's, has passed its audit
    has_steps: bool = _anywhere()  # A coarse step, such as `sign`, lies between the input and the scores.
    steps_defy_gradients: bool = _anywhere()  # No gradient through those steps predicted the model's replies.
    restart_leaps: dict[str, set[int]] = _sets_by_name()  # by finder: the wide rounds in which an input leapt closer
    outlasted_gradient: int = _total()

    # The attacks without gradients
    scores_audited: int = _total()
    labels_audited: int = _total()
    scores_audit_wins: set[int] = _inputs()
    labels_audit_wins: set[int] = _inputs()
    score_budget: int = _largest()  # queries for each input, fixed when the search by scores begins
    score_halfway: int = _largest()  # an input's queries when half of that is spent
    late_gain: PerInput = _per_input()  # with no radius: the share of the distance that the last half took off
    late_wins: set[int] = _inputs()  # in the last half of a search

    # How far gradients would have to go for an example. The unit is the radius, or with no radius that of eps.
    reach_by_scores: PerInput = _per_input()
    reach_by_labels: PerInput = _per_input()
    far_from_linear: set[int] = _inputs()

    # The proofs
    prover_ran: bool = _anywhere()
    no_proof: str = _first_said()  # why
    fooled_at_corners: set[int] = _inputs()  # while the prover was compared with the model
    undecided_by_prover: int = _total()
    enumerated: set[int] = _inputs()  # proved by asking about every row that can be reached, and by no prover since
    without_room: set[int] = _inputs()  # a table's constraints allow no other row

    # Every attack
    wins: dict[str, set[int]] = _sets_by_name()  # by finder, with an entry for each that ran
    candidates_offered: set[int] = _inputs()
    candidates_outside: set[int] = _inputs()

    # The close
    unusable_replies: PerInput = _per_input()  # of inputs that were not broken
    wavering: set[int] = _inputs()  # A point fooled the model in some batches, and none did so in all.
    moved: int = _total()  # inputs whose best point or answer is not the clean one
    survivors: int = _total()
    proved: int = _total()  # at this radius or a smaller one
    proved_and_broken: set[int] = _inputs()
    within_reach: PerInput = _per_input()  # the accuracy of survivors that gradients might have broken
    unmeasured: set[int] = _inputs()  # Nothing showed how far gradients would get at these survivors.
    estimated_distance: PerInput = _per_input()  # With no radius, gradients might have found an example so near.
    final_draws: int = _largest()

    def for_next_radius(self) -> "Measurements":
        return Measurements(
            drift=dict(self.drift),
            batch_effect=dict(self.batch_effect),
            better_preprocessing=self.better_preprocessing,
            output_kind=self.output_kind,
            inverted_scores=self.inverted_scores,
            enumerated=set(self.enumerated),
        )

    def won_by(self, *finders: str) -> set[int]:
        return {index for finder in finders for index in self.wins.get(finder, ())}


def pool(parts: Iterable[Measurements]) -> Measurements:
    pooled = Measurements()
    for part in parts:
        for one in fields(Measurements):
            merge: Callable[[Any, Any], Any] = one.metadata["merge"]
            setattr(pooled, one.name, merge(getattr(pooled, one.name), getattr(part, one.name)))
    return pooled
