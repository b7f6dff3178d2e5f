"""The stages of an evaluation in order, each with the evidence that calls for it."""

from collections.abc import Iterator, Sequence
from functools import partial

from jostle.attacks.protocol import Method
from jostle.evaluation import black_box, finders, probes, restarts
from jostle.evaluation.candidates import try_candidates
from jostle.evaluation.closing import close
from jostle.evaluation.context import RunAttack, ShardContext
from jostle.evaluation.plan import Reason, Stage
from jostle.evaluation.schedule import Schedule
from jostle.evaluation.shard import Need


def evaluation_stages(schedule: Schedule, attacks: Sequence[Method]) -> tuple[Stage, ...]:
    """Each takes the survivors of the last, and is decided on after the last has run."""
    return (
        Stage("boundary probe", probes.boundary, needs_survivors=False),
        Stage("slope probe", probes.gradients),
        Stage("pgd", restarts.plain_pgd, _has_gradient),
        Stage("candidates", try_candidates, _has_candidates),
        *_gradient_stages(schedule, finders.GRADIENT, _gradient_is_of_use),
        Stage("count", _count_survivors),
        *_gradient_stages(schedule, finders.BPDA, _bpda_is_needed),
        *_gradient_stages(schedule, finders.SURROGATE, _has_surrogates),
        *_users_stages(attacks),
        Stage("scores audit", black_box.audit_scores, _scores_need_an_audit),
        *(
            Stage(f"scores {number}", partial(black_box.search_scores, number=number), _scores_are_needed)
            for number in range(len(schedule.score_rounds))
        ),
        Stage("labels audit", black_box.audit_labels, _labels_need_an_audit),
        Stage("labels", black_box.search_labels, _labels_are_needed),
        Stage("end", close, needs_survivors=False, closes=True),
    )


def _gradient_stages(schedule: Schedule, finder: str, when: Reason) -> Iterator[Stage]:
    own = finder == finders.GRADIENT
    first = schedule.first_round if own else schedule.first_borrowed_round
    round_of = partial(restarts.restart_round, finder=finder)
    yield Stage(f"{finder} 0", partial(round_of, rules=first, by_clean_scores=own), when)
    for number, rules in enumerate(schedule.restarts, 1):
        yield Stage(f"{finder} {number}", partial(round_of, rules=rules), when)
    for number in range(1 + schedule.wide_rounds):
        work = partial(restarts.wide_round, finder=finder, number=number)
        helped = partial(restarts.restarts_helped, finder=finder, number=number)
        yield Stage(f"{finder} wide {number}", work, _both(when, helped))
    for number, rules in enumerate(schedule.restarts[1 : 1 + schedule.rounds_after_a_leap]):
        yield Stage(f"{finder} again {number}", partial(round_of, rules=rules), _both(when, partial(_leapt, finder)))


def _users_stages(attacks: Sequence[Method]) -> Iterator[Stage]:
    """They share what is left with each other, and with the search that follows."""
    for number, method in enumerate(attacks):
        work = RunAttack(method, method.name, allowance=partial(_share_of_spare, len(attacks) - number + 1))
        yield Stage(f"attack {method.name}", work, lambda context: "it was asked for")


def _share_of_spare(parts: int, context: ShardContext) -> int:
    return context.spare // parts


def _count_survivors(context: ShardContext) -> None:
    context.measurements.outlasted_gradient += len(context.survivors)


def _both(first: Reason, second: Reason) -> Reason:
    return lambda context: first(context) and second(context)


def _has_gradient(context: ShardContext) -> str | None:
    return None if context.measurements.no_gradient else "the model has a gradient"


def _has_candidates(context: ShardContext) -> str | None:
    return None if context.batch.candidates is None else "candidates were given"


def _gradient_is_of_use(context: ShardContext) -> str | None:
    return None if context.symptoms.gradient_is_useless() else "the gradient is not zero"


def _leapt(finder: str, context: ShardContext) -> str | None:
    return "other pairs may be close now" if 0 in context.measurements.restart_leaps.get(finder, ()) else None


def _bpda_is_needed(context: ShardContext) -> str | None:
    return context.why_needed(Need.BPDA) if context.measurements.bpda_agreement else None


def _has_surrogates(context: ShardContext) -> str | None:
    return "a surrogate was given" if context.surrogates.models else None


def _scores_are_needed(context: ShardContext) -> str | None:
    return context.why_needed(Need.SCORES)


def _scores_need_an_audit(context: ShardContext) -> str | None:
    return None if _scores_are_needed(context) else "gradients seem to work, which a short search checks"


def _labels_are_needed(context: ShardContext) -> str | None:
    return context.why_needed(Need.LABELS) if context.threat.probes_may_leave else None


def _labels_need_an_audit(context: ShardContext) -> str | None:
    if not context.threat.probes_may_leave or context.why_needed(Need.LABELS):
        return None
    return context.symptoms.scores_mislead() or (_scores_are_needed(context) and "the figure rests on the scores")
