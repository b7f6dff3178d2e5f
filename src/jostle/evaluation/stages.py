"""The stages of an evaluation in order, each with the evidence that calls for it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from jostle.attacks.protocol import Method
from jostle.evaluation import (
    black_box,
    borrowed,
    finders,
    gradient_probes,
    nearest,
    restarts,
    score_probes,
    table_stages,
)
from jostle.evaluation.candidates import try_candidates
from jostle.evaluation.closing import close
from jostle.evaluation.context import RunAttack, ShardContext
from jostle.evaluation.nearest_proofs import nearest_proof_stages
from jostle.evaluation.plan import Reason, Stage
from jostle.evaluation.proving import Proving, proof_stages
from jostle.evaluation.schedule import RestartRound, Schedule
from jostle.evaluation.shard import Need


def evaluation_stages(schedule: Schedule, attacks: Sequence[Method], proving: Proving | None) -> tuple[Stage, ...]:
    """Each takes the survivors of the last, and is decided on after the last has run."""
    return (
        *_probes(),
        Stage("pgd", restarts.plain_pgd, _has_gradient),
        Stage("candidates", try_candidates, _has_candidates),
        *(replace(stage, when=_both(_calls_for_restarts, stage.when)) for stage in _gradient_stages(schedule)),
        *_further_gradients(),
        *_users_stages(attacks),
        *(proof_stages(proving) if proving else ()),
        Stage("scores audit", black_box.audit_scores, _scores_need_an_audit),
        Stage("scores", black_box.search_scores_within_reach, _scores_are_needed_within_reach),
        *(
            Stage(f"scores {number}", partial(black_box.search_scores, number=number), _scores_are_needed_in_rounds)
            for number in range(len(schedule.score_rounds))
        ),
        Stage("range", black_box.measure_by_scores, _both(_scores_are_needed_in_rounds, _rests_on_calls)),
        Stage("labels audit", black_box.audit_labels, _labels_need_an_audit),
        Stage("labels", black_box.search_labels, _labels_are_needed),
        Stage("end", close, needs_survivors=False, closes=True),
    )


def nearest_stages(attacks: Sequence[Method], proving: Proving | None) -> tuple[Stage, ...]:
    """With no radius, each tries for nearer examples than those before it."""
    return (
        *_probes(),
        *_further_gradients(),
        Stage("candidates", try_candidates, _has_candidates),
        *_users_stages(attacks),
        *(nearest_proof_stages(proving) if proving else ()),
        Stage("scores audit", black_box.audit_scores, _scores_need_an_audit),
        Stage("scores after the audit", nearest.follow_up_the_audit, nearest.audit_had_wins),
        Stage("scores", nearest.search_scores, _scores_are_needed),
        Stage("range", nearest.measure_by_scores, _rests_on_calls),
        Stage("labels audit", black_box.audit_labels, _labels_need_an_audit),
        Stage("labels", nearest.search_labels, _labels_are_needed),
        Stage("unbroken", nearest.search_the_unbroken, nearest.has_unbroken),
        Stage("range by labels", nearest.measure_by_labels, _rests_on_calls),
        Stage("end", nearest.close, needs_survivors=False, closes=True),
    )


def _probes() -> Iterator[Stage]:
    yield table_stages.SET_ASIDE
    yield Stage("boundary probe", score_probes.boundary, needs_survivors=False)
    yield Stage("slope probe", gradient_probes.gradients)


def _further_gradients() -> Iterator[Stage]:
    yield Stage("descent", _descend, _both(_calls_for_descent, _gradient_is_of_use))
    yield table_stages.BY_GRADIENTS
    yield Stage("count", _count_survivors)
    yield Stage("BPDA", borrowed.through_the_cuts, _output_is_cut)
    yield Stage("inner scores", borrowed.through_the_members, _members_differ)
    yield Stage("surrogate", borrowed.by_surrogates, _has_surrogates)


def _gradient_stages(schedule: Schedule) -> Iterator[Stage]:
    """By the model's own gradient."""
    yield Stage("gradient 0", partial(_round, schedule.first_round, by_clean_scores=True), _gradient_is_of_use)
    for number, rules in enumerate(schedule.restarts, 1):
        yield Stage(f"gradient {number}", partial(_round, rules), _gradient_is_of_use)
    for number in range(1 + schedule.wide_rounds):
        helped = partial(restarts.restarts_helped, finder=finders.GRADIENT, number=number)
        yield Stage(f"gradient wide {number}", partial(_wide_round, number), _both(_gradient_is_the_best, helped))
    leapt = partial(restarts.leapt_at_first, finder=finders.GRADIENT)
    for number, rules in enumerate(schedule.after_a_leap):
        yield Stage(f"gradient again {number}", partial(_round, rules), _both(_gradient_is_of_use, leapt))


def _descend(context: ShardContext) -> None:
    restarts.descend(context, context.own_guidance(finders.GRADIENT))


def _calls_for_descent(context: ShardContext) -> str | None:
    return "the ball is sparse, or has no radius" if context.by_descent else None


def _calls_for_restarts(context: ShardContext) -> str | None:
    return None if context.by_descent else "the ball has a radius"


def _round(rules: RestartRound, context: ShardContext, by_clean_scores: bool = False) -> None:
    restarts.restart_round(context, context.own_guidance(finders.GRADIENT), rules, by_clean_scores)


def _wide_round(number: int, context: ShardContext) -> None:
    restarts.wide_round(context, context.own_guidance(finders.GRADIENT), number)


def _users_stages(attacks: Sequence[Method]) -> Iterator[Stage]:
    """They share what is left with each other, and with the search that follows."""
    for number, method in enumerate(attacks):
        work = RunAttack(method, method.name, allowance=partial(_share_of_spare, len(attacks) - number + 1))
        yield Stage(f"attack {method.name}", work, _was_asked_for)


def _share_of_spare(parts: int, context: ShardContext) -> int:
    return context.spare // parts


def _count_survivors(context: ShardContext) -> None:
    context.measurements.outlasted_gradient += len(context.survivors)


def _both(first: Reason, second: Reason) -> Reason:
    return partial(_second_if_first, first, second)


def _second_if_first(first: Reason, second: Reason, context: ShardContext) -> str | None:
    return first(context) and second(context)


def _was_asked_for(context: ShardContext) -> str:
    return "it was asked for"


def _has_gradient(context: ShardContext) -> str | None:
    return None if context.measurements.no_gradient else "the model has a gradient"


def _has_candidates(context: ShardContext) -> str | None:
    return None if context.batch.candidates is None else "candidates were given"


def _gradient_is_of_use(context: ShardContext) -> str | None:
    return None if context.symptoms.gradient_is_useless() else "the gradient is not zero"


def _gradient_is_the_best(context: ShardContext) -> str | None:
    """The costly rounds are not spent on a false gradient where a better one is to come."""
    symptoms = context.symptoms
    false = symptoms.gradient_is_suspect() or symptoms.scores_mislead()
    return None if false and symptoms.needs().keys() & {Need.BPDA, Need.MEMBERS} else _gradient_is_of_use(context)


def _output_is_cut(context: ShardContext) -> str | None:
    measured = context.measurements
    has_better = context.symptoms.scores_mislead() and measured.inner_agreement
    return context.why_needed(Need.BPDA) if measured.bpda_agreement and not has_better else None


def _members_differ(context: ShardContext) -> str | None:
    """A lone member's scores are the output, unless that is a disguise."""
    measured, symptoms = context.measurements, context.symptoms
    covered = measured.borrowed_gradient_holds and measured.members == 1
    if not measured.inner_agreement or covered:
        return None
    return context.why_needed(Need.MEMBERS) or symptoms.scores_mislead()


def _has_surrogates(context: ShardContext) -> str | None:
    return "a surrogate was given" if context.surrogates.models else None


def _scores_are_needed(context: ShardContext) -> str | None:
    return context.why_needed(Need.SCORES) or table_stages.has_constraints(context)


def _scores_are_needed_within_reach(context: ShardContext) -> str | None:
    return _scores_are_needed(context) if black_box.can_measure_while_searching(context) else None


def _scores_are_needed_in_rounds(context: ShardContext) -> str | None:
    return None if black_box.can_measure_while_searching(context) else _scores_are_needed(context)


def _rests_on_calls(context: ShardContext) -> str | None:
    return "no gradient could be relied on" if context.symptoms.rests_on_calls() else None


def _scores_need_an_audit(context: ShardContext) -> str | None:
    return None if _scores_are_needed(context) else "gradients seem to work, which a short search checks"


def _labels_are_needed(context: ShardContext) -> str | None:
    return context.why_needed(Need.LABELS) if context.threat.probes_may_leave else None


def _labels_need_an_audit(context: ShardContext) -> str | None:
    if not context.threat.probes_may_leave or context.why_needed(Need.LABELS):
        return None
    return context.symptoms.scores_mislead() or (_scores_are_needed(context) and "the figure rests on the scores")
