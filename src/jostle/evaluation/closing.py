"""The last word on each input at one radius."""

from jostle.evaluation import finders
from jostle.evaluation.context import ShardContext
from jostle.evaluation.floor import within_reach
from jostle.evaluation.sparsify import sparsify


def close(context: ShardContext) -> None:
    outcomes, measured, plan = context.outcomes, context.measurements, context.plan
    if not context.threat.probes_may_leave and not context.random:
        sparsify(context)
    judged = context.judge.undecided()
    affordable = plan.budget - plan.reserve - int(outcomes.queries[judged].max()) if len(judged) else 0
    draws = max(0, min(context.final_draws, affordable))
    finder = finders.SCORES if measured.no_gradient else finders.GRADIENT
    context.judge.close(draws, finder, last=context.radius == len(plan.threats) - 1)
    measured.final_draws = max(measured.final_draws, draws)

    if context.symptoms.rests_on_calls() and not plan.minimises:
        rows = within_reach(context)
        measured.within_reach = context.by_input(rows, outcomes.accuracy[rows, context.radius])
        measured.unmeasured = measured.within_reach.keys() - context.symptoms.reach().keys()
    else:
        measured.within_reach, measured.unmeasured = {}, set()
    spoilt = ((outcomes.errors > 0) & ~outcomes.fooled).nonzero()[:, 0]
    measured.unusable_replies = context.by_input(spoilt, outcomes.errors[spoilt])
    measured.wavering = context.indices(context.judge.wavering())
    moved = (outcomes.best != context.x).reshape(len(outcomes), -1).any(1)
    measured.moved = int((moved | (outcomes.answer != outcomes.clean_scores.argmax(1))).sum())
    measured.survivors = len(context.survivors)
    proved = outcomes.proved_radii > context.radius
    measured.proved = int((outcomes.proved_radii > 0).sum())
    measured.proved_and_broken |= context.indices(proved & outcomes.fooled)
    measured.proved_and_broken |= context.indices(proved) & measured.fooled_at_corners
