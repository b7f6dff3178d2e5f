"""Take one gradient near each input, which all the diagnostics of gradients then test."""

from functools import partial

from torch import Tensor

from jostle.attacks.protocol import Cohort, Method, Search
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.batch_dependence import is_unsteady
from jostle.evaluation.diagnostics.borrowed_gradients import compare_with_borrowed
from jostle.evaluation.diagnostics.misleading_gradient import step_along
from jostle.evaluation.diagnostics.partial_gradient import rows_to_step_across, step_across
from jostle.evaluation.diagnostics.slopes import near_the_input
from jostle.evaluation.diagnostics.zero_gradient import GradientSizes
from jostle.evaluation.launch import Guidance
from jostle.evaluation.tally import Family


def probe_gradients(context: StageContext) -> None:
    signs: dict[int, Tensor] = {}
    guidance = Guidance(Family.GRADIENT, probing=True)

    def along(cohort: Cohort) -> Search:
        reply = yield near_the_input(cohort)
        rows, gradient = cohort.rows[reply.valid], reply.gradient * (cohort.region.radius > 0)
        signs.update(zip(rows.tolist(), gradient[reply.valid].sign()))
        sizes = gradient.flatten(1).abs().amax(1)[reply.valid]
        context.measured[GradientSizes].gradient_size |= context.outcomes.by_input(rows, sizes)
        yield from step_along(context, cohort, reply, gradient)

    launch.probe(context, guidance, Method(along), context.survivors, context.spare)
    # A file's copy shows every operation, and an int8 graph's rounding would only look like something left out.
    if not (context.subject.has_twin or is_unsteady(context.measured)):
        rows = rows_to_step_across(context)
        launch.probe(context, guidance, Method(partial(step_across, context)), rows, context.spare)
    compare_with_borrowed(context, signs)
