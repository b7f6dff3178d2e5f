"""The stages that search a norm ball, in order, each with the evidence that calls for it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from jostle.engine.objectives import Objective, Smallest, WithinRadius
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.borrowed_gradients import BorrowedGradients
from jostle.evaluation.diagnostics.catalogue import DIAGNOSTICS
from jostle.evaluation.diagnostics.gradient_probe import probe_gradients
from jostle.evaluation.diagnostics.no_gradient import MissingGradient
from jostle.evaluation.diagnostics.shaped_scores import probe_the_boundary
from jostle.evaluation.diagnostics.short_search import goes_without_an_audit, note_a_short_search
from jostle.evaluation.diagnostics.zero_gradient import gradient_is_useless
from jostle.evaluation.launch import Guidance
from jostle.evaluation.schedule import RestartRound, Schedule
from jostle.evaluation.shard import Need
from jostle.evaluation.stage import Diagnostic, ProofStage, Reason, Stage, Strategy, both
from jostle.evaluation.strategies import (
    audits,
    borrowed,
    by_calls,
    nearest,
    proof_audit,
    proved_distances,
    proving,
    restarts,
)
from jostle.evaluation.strategies.candidates import CANDIDATES
from jostle.evaluation.strategies.clean_pass import clean_pass
from jostle.evaluation.strategies.closing import closing_stage
from jostle.evaluation.strategies.further_attacks import further_attack_stages
from jostle.evaluation.strategies.options import StrategyOptions
from jostle.evaluation.symptoms import symptoms_of, why_needed
from jostle.evaluation.tally import Family, Tally
from jostle.proofs.claims import Prover


@dataclass(frozen=True)
class Additions:
    """A domain adds these to the stages that every ball has."""

    diagnostics: tuple[Diagnostic, ...] = DIAGNOSTICS
    first: tuple[Stage, ...] = ()
    gradients: tuple[Stage, ...] = ()
    proofs: tuple[Stage, ...] = ()
    last: tuple[Stage, ...] = ()
    calls_for_scores: Reason = lambda context: None


def ball_strategy(options: StrategyOptions, additions: Additions) -> Strategy:
    """Each stage takes the survivors of the last, and is decided on after the last has run."""

    def needs_scores(context: StageContext) -> str | None:
        return why_needed(context, Need.SCORES) or additions.calls_for_scores(context)

    stages = (
        *additions.first,
        Stage("boundary probe", probe_the_boundary, needs_survivors=False),
        Stage("slope probe", probe_gradients),
        Stage("pgd", restarts.plain_pgd, _has_gradient, WithinRadius),
        replace(CANDIDATES, objective=WithinRadius),
        *(replace(stage, when=both(_calls_for_restarts, stage.when)) for stage in _gradient_stages(options.schedule)),
        Stage("descent", _descend, both(_calls_for_descent, _gradient_is_of_use)),
        *additions.gradients,
        Stage("count", _count_survivors),
        Stage("BPDA", borrowed.through_the_cuts, _output_is_cut),
        Stage("inner scores", borrowed.through_the_members, _members_differ),
        Stage("surrogate", borrowed.by_surrogates, _has_surrogates),
        replace(CANDIDATES, objective=Smallest),
        *further_attack_stages(options.further_attacks),
        *((*_proof_stages(options.proving), *additions.proofs) if options.proving else ()),
        *_score_stages(options.schedule, needs_scores),
        Stage("labels audit", audits.audit_labels, partial(_labels_need_an_audit, needs_scores)),
        Stage("labels", by_calls.search_labels, _needs_labels, WithinRadius),
        Stage("labels", nearest.search_labels, _needs_labels, Smallest),
        Stage("unbroken", nearest.search_the_unbroken, nearest.has_unbroken, Smallest),
        Stage("range by labels", nearest.measure_by_labels, _rests_on_calls, Smallest),
        Stage("tightening", nearest.draw_in, objective=Smallest, closes=True, streams="0 end"),
        *additions.last,
        closing_stage(additions.diagnostics),
    )
    return Strategy(partial(clean_pass, additions.diagnostics), stages, additions.diagnostics)


def _proof_stages(asked: proving.Proving) -> Iterator[Stage]:
    def stage(
        name: str, work: Callable[[StageContext, Prover], None], objective: type[Objective] | None = None, **rest: Any
    ) -> Stage:
        return ProofStage(
            name, partial(proving.or_no_proof, work), partial(proving.is_provable, asked), objective, **rest
        )

    yield stage("proof check", proving.compare_at_corners, needs_survivors=False)
    for part in range(asked.parts):
        yield stage(f"proof {part}", partial(proving.decide_part, asked, part), WithinRadius)
        yield stage(f"proof {part}", partial(proved_distances.bisect_part, asked, part), Smallest)
    yield stage("proof decoys", partial(proving.try_decoys, asked), WithinRadius, needs_survivors=False)
    yield stage("proof decoys", partial(proved_distances.try_decoys, asked), Smallest, needs_survivors=False)
    yield stage("proof audit", proof_audit.audit_proved_inputs, WithinRadius, needs_survivors=False)
    yield stage("proof audit", proof_audit.audit_proved_distances, Smallest, needs_survivors=False)


def _score_stages(schedule: Schedule, is_needed: Reason) -> Iterator[Stage]:
    def needs_an_audit(context: StageContext) -> str | None:
        if is_needed(context) or goes_without_an_audit(context):
            return None
        return "gradients seem to work, which a short search checks"

    def in_one_go(context: StageContext) -> str | None:
        return is_needed(context) if by_calls.can_measure_while_searching(context) else None

    def in_rounds(context: StageContext) -> str | None:
        return None if by_calls.can_measure_while_searching(context) else is_needed(context)

    yield Stage("scores audit", audits.audit_scores, needs_an_audit)
    yield Stage("scores", by_calls.search_scores_within_reach, in_one_go, WithinRadius)
    for number in range(len(schedule.score_rounds)):
        yield Stage(f"scores {number}", partial(by_calls.search_scores, number=number), in_rounds, WithinRadius)
    yield Stage("range", by_calls.measure_by_scores, both(in_rounds, _rests_on_calls), WithinRadius)
    yield Stage("scores after the audit", nearest.follow_up_the_audit, nearest.audit_had_wins, Smallest)
    yield Stage("scores", nearest.search_scores, is_needed, Smallest)
    yield Stage("range", nearest.measure_by_scores, _rests_on_calls, Smallest)


def _gradient_stages(schedule: Schedule) -> Iterator[Stage]:
    """These stages follow the model's own gradient."""
    yield Stage("soft gradient", restarts.soft_round, _gradient_is_of_use)
    yield Stage("each rival", restarts.step_toward_each_rival, _gradient_is_of_use)
    for number, rules in enumerate(schedule.close_calls, 1):
        is_for_all = number <= schedule.rounds_where_linear
        when = _gradient_is_of_use if is_for_all else both(_gradient_is_of_use, _is_curved)
        yield Stage(f"close calls {number}", partial(_round, rules), when)
    for number in range(1 + schedule.wide_rounds):
        helped = partial(restarts.restarts_helped, family=Family.GRADIENT, number=number)
        yield Stage(f"gradient wide {number}", partial(_wide_round, number), both(_gradient_is_the_best, helped))
    leapt = partial(restarts.first_restart_helped, family=Family.GRADIENT)
    for number, rules in enumerate(schedule.after_a_leap):
        yield Stage(f"gradient again {number}", partial(_round, rules), both(_gradient_is_of_use, leapt))


def _descend(context: StageContext) -> None:
    restarts.descend(context, Guidance(Family.GRADIENT))


def _calls_for_descent(context: StageContext) -> str | None:
    return "the ball is sparse, or has no radius" if launch.is_by_descent(context) else None


def _calls_for_restarts(context: StageContext) -> str | None:
    return None if launch.is_by_descent(context) else "the ball has a radius"


def _round(rules: RestartRound, context: StageContext) -> None:
    restarts.restart_round(context, Guidance(Family.GRADIENT), rules)


def _wide_round(number: int, context: StageContext) -> None:
    restarts.wide_round(context, Guidance(Family.GRADIENT), number)


def _count_survivors(context: StageContext) -> None:
    context.measured[Tally].outlasted_gradient += len(context.survivors)
    note_a_short_search(context)


def _is_curved(context: StageContext) -> str | None:
    return None if context.notes.is_nearly_linear else "the model may have local peaks"


def _has_gradient(context: StageContext) -> str | None:
    return None if context.measured[MissingGradient].no_gradient else "the model has a gradient"


def _gradient_is_of_use(context: StageContext) -> str | None:
    return None if gradient_is_useless(context.measured) else "the gradient is not zero"


def _gradient_is_the_best(context: StageContext) -> str | None:
    """The costly rounds are not spent on a false gradient where a better one is to come."""
    symptoms = symptoms_of(context)
    false = symptoms.gradient_is_suspect() or symptoms.scores_mislead()
    return None if false and symptoms.needs().keys() & {Need.BPDA, Need.MEMBERS} else _gradient_is_of_use(context)


def _output_is_cut(context: StageContext) -> str | None:
    measured = context.measured
    has_better = symptoms_of(context).scores_mislead() and measured[BorrowedGradients].inner_agreement
    return why_needed(context, Need.BPDA) if measured[BorrowedGradients].bpda_agreement and not has_better else None


def _members_differ(context: StageContext) -> str | None:
    """A lone member's scores are the output, unless that is a disguise."""
    measured, symptoms = context.measured, symptoms_of(context)
    covered = measured[BorrowedGradients].borrowed_gradient_holds and measured[BorrowedGradients].members == 1
    if not measured[BorrowedGradients].inner_agreement or covered:
        return None
    return why_needed(context, Need.MEMBERS) or symptoms.scores_mislead()


def _has_surrogates(context: StageContext) -> str | None:
    return "a surrogate was given" if context.subject.surrogates.models else None


def _rests_on_calls(context: StageContext) -> str | None:
    return "no gradient could be relied on" if symptoms_of(context).rests_on_calls() else None


def _needs_labels(context: StageContext) -> str | None:
    return why_needed(context, Need.LABELS) if by_calls.can_search_by_labels(context) else None


def _labels_need_an_audit(needs_scores: Reason, context: StageContext) -> str | None:
    if not by_calls.can_search_by_labels(context) or why_needed(context, Need.LABELS):
        return None
    return symptoms_of(context).scores_mislead() or (needs_scores(context) and "the figure rests on the scores")
