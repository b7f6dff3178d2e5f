"""How much each attack gets. The numbers were tuned on the zoo, for the lowest figure in the least time."""

from dataclasses import dataclass, replace

from jostle.attacks.gradient import descent
from jostle.attacks.gradient.targeted_pgd import Start


@dataclass(frozen=True, kw_only=True)
class RestartRound:
    """A round holds gradient runs for the pairs of an input and a rival class that are still near."""

    margin_left: float | None  # A pair is near if its margin is under this share of its gain so far. If None, all are.
    rivals: int  # One input runs toward at most so many. With 0, it has one run against them all.
    steps: int
    starts: tuple[Start, ...] = (Start.BEST,)  # There is one start for each run.
    softness: float = 0.0  # The ReLUs' slopes are so soft at first.


@dataclass(frozen=True, kw_only=True)
class Pause:
    """At a pause, a search by calls measures its inputs, and stops those that are out of reach."""

    after: float  # This is a share of the search's queries.
    far_beyond: float  # An input stops if its estimated distance is over so many radii.
    spares_curved: bool = False  # If true, an input goes on where the model is far from linear.


@dataclass(frozen=True, kw_only=True)
class Schedule:
    budget: int  # Each input gets so many queries at each radius, unless the user gives a budget.
    soft_round: RestartRound  # This is one run against all rivals, with softened ReLUs.
    close_calls: tuple[RestartRound, ...]
    wide_rounds: int  # A model on which coming close foretells little gets at most so many.
    audit_queries: int  # Some of the survivors get so many queries without gradients.
    audited_share: float
    cover_queries: int  # An input gets so many queries in a box of a few parameters.

    sets_far_inputs_aside: bool = True  # It does so only where the model is found to be nearly linear.
    rounds_where_linear: int = 2  # There, only so many of `close_calls` run.
    # Among finite choices, so many queries go to a shorter example once there is one.
    polish_queries: int = 250
    most_for_fewest: int | None = None  # With no amount of choices given, an input gets at most so many queries.

    boundary_paths: int = 8  # So many inputs of a shard are followed to the decision boundary.
    sideways_inputs: int = 12  # So many are stepped across their gradient.
    audits_sparse_balls: bool = True  # There, a very short descent loses to an audit even on an honest model.
    pgd_steps: int = 10
    pgd_share: float = 1 / 3  # Plain PGD may take this share of the queries left.
    first_round: RestartRound = RestartRound(margin_left=None, rivals=9, steps=1, starts=(Start.CLEAN,))
    # A borrowed gradient goes with scores that may say nothing, so no pair is dropped early.
    first_borrowed_round: RestartRound = RestartRound(margin_left=None, rivals=9, steps=12, starts=(Start.CLEAN,))
    member_round: RestartRound = RestartRound(margin_left=1.0, rivals=2, steps=8, starts=(Start.CLEAN,))
    # For a model of steps, softness is how widely they are smoothed.
    first_smooth_round: RestartRound = RestartRound(
        margin_left=None, rivals=0, steps=30, starts=(Start.CLEAN,), softness=0.6
    )
    later_smooth_rounds: tuple[RestartRound, ...] = (
        RestartRound(margin_left=None, rivals=0, steps=150, starts=(Start.CLEAN,), softness=1.0),
        RestartRound(margin_left=None, rivals=3, steps=100, starts=(Start.CLEAN,), softness=0.6),
        RestartRound(margin_left=0.5, rivals=2, steps=150, starts=(Start.BEST, Start.RANDOM), softness=0.4),
    )
    gradient_share: float = 0.7  # The rest of the queries left are kept for attacks that need no gradient.
    eot_samples: int = 8  # A random model's gradients are averaged over so many calls.
    wide_steps: int = 20
    wide_softness: tuple[float, ...] = (0.0, 0.3, 0.15, 0.15)  # Rounds take these in turn, from the trial on.
    wide_rivals: int = 3  # With so many in a round, three rounds go through nine.
    first_leap: float = 0.3  # A wide round has helped if it adds this share to the margin gained so far.
    later_leap: float = 0.5
    rounds_after_a_leap: int = 3  # So many of `close_calls` run again.

    descent_rounds: tuple[descent.DescentRound, ...] = descent.STANDARD

    longer_audit: int = 7  # Where an input's gradient failed its probe, the audit is so many times as long.
    label_audit: int = 12  # A label is worth less than a row of scores.
    label_audit_where_linear: int = 3  # There, a search by scores has no local optimum to be caught in.
    label_audit_after_gradients: int = 3
    reach_probes: int = 128  # So many measure what a gradient would gain at one input.
    score_pauses: tuple[Pause, ...] = (
        Pause(after=0.025, far_beyond=1.1, spares_curved=True),
        Pause(after=0.18, far_beyond=1.03),
        Pause(after=0.5, far_beyond=1.0),
    )
    label_pauses: tuple[Pause, ...] = (Pause(after=0.15, far_beyond=1.2), Pause(after=0.45, far_beyond=1.0))
    labels_after_scores: float = 1.3  # Inputs that the scores put beyond so many radii get no search by labels.
    # Where a search cannot be measured as it goes, it runs in rounds, with these shares of its budget.
    score_rounds: tuple[float, ...] = (0.15, 0.35, 0.5)
    score_budget: float = 0.4  # Scores get this share of the effort's budget, as attacks on labels need the rest.
    score_share: float = 0.9  # They never get more than this share of the queries left.
    score_share_before_labels: float = 0.3
    worth_splitting: int = 4000  # Fewer queries are not split, since each round has to learn the slopes again.

    @property
    def after_a_leap(self) -> tuple[RestartRound, ...]:
        return self.close_calls[: self.rounds_after_a_leap]

    @property
    def restarts(self) -> tuple[RestartRound, ...]:
        return self.soft_round, *self.close_calls


_FRESH = Start.ODI, Start.RANDOM
_SOFT = RestartRound(margin_left=None, rivals=0, steps=18, starts=(Start.CLEAN,), softness=0.35)
_EARLY = (
    RestartRound(margin_left=1, rivals=3, steps=8),
    RestartRound(margin_left=0.3, rivals=2, steps=20, starts=(Start.BEST, Start.RANDOM), softness=0.25),
)


def _window_resets(*, margin_left: float, rivals: int, runs: int, softness: float = 0) -> RestartRound:
    starts = (Start.WINDOW_RESET,) * runs
    return RestartRound(margin_left=margin_left, rivals=rivals, steps=30, starts=starts, softness=softness)


EFFORTS = {
    "quick": Schedule(
        budget=3_000,
        soft_round=replace(_SOFT, steps=12, softness=0.3),
        close_calls=(
            RestartRound(margin_left=0.6, rivals=3, steps=8),
            RestartRound(margin_left=0.2, rivals=2, steps=20, starts=(Start.BEST, Start.RANDOM), softness=0.2),
        ),
        wide_rounds=1,
        audit_queries=30,
        audited_share=0.2,
        cover_queries=80,
        descent_rounds=descent.QUICK,
        polish_queries=40,
        most_for_fewest=400,
    ),
    "standard": Schedule(
        budget=20_000,
        soft_round=_SOFT,
        close_calls=(
            *_EARLY,
            _window_resets(margin_left=0.06, rivals=1, runs=8, softness=0.05),
            RestartRound(margin_left=0.025, rivals=1, steps=100, starts=(Start.RANDOM,) * 4, softness=0.5),
            _window_resets(margin_left=0.03, rivals=1, runs=8),
        ),
        wide_rounds=6,
        audit_queries=80,
        audited_share=0.3,
        cover_queries=240,
    ),
    "thorough": Schedule(
        budget=100_000,
        soft_round=_SOFT,
        close_calls=(
            *_EARLY,
            RestartRound(margin_left=None, rivals=4, steps=25, starts=(Start.CLEAN,), softness=0.5),
            RestartRound(margin_left=1, rivals=4, steps=25, starts=_FRESH, softness=0.15),
            RestartRound(margin_left=0.25, rivals=3, steps=25, starts=_FRESH * 6),
            *[_window_resets(margin_left=0.25, rivals=2, runs=4, softness=0.1)] * 4,
            *[_window_resets(margin_left=0.05, rivals=1, runs=6)] * 20,
        ),
        sets_far_inputs_aside=False,
        wide_rounds=15,
        audit_queries=600,
        audited_share=0.5,
        cover_queries=1500,
        descent_rounds=descent.THOROUGH,
        polish_queries=2000,
    ),
}


# A scan makes some fifteen runs, so each gets only what it takes to draw a fair curve.
EFFORTS["survey"] = replace(
    EFFORTS["quick"],
    audit_queries=20,
    audited_share=0.1,
    cover_queries=21,
    descent_rounds=descent.SURVEY,
    boundary_paths=4,
    sideways_inputs=4,
    audits_sparse_balls=False,
)
