"""The first look at a shard: whether the model's replies can be repeated, and which inputs need an attack."""

from collections.abc import Sequence

from jostle.engine.opening import sort_out
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.batch_dependence import compare_batch_sizes
from jostle.evaluation.diagnostics.random_outputs import repeat_the_batch, settle_clean_scores
from jostle.evaluation.stage import Diagnostic
from jostle.evaluation.strategies.embeddings import refuse_an_embedding

_LEAST_TO_LOOK_AGAIN = 8  # A smaller budget leaves no queries for a second look.


def clean_pass(diagnostics: Sequence[Diagnostic], context: StageContext) -> None:
    refuse_an_embedding(context)
    look_again(context)
    settle_clean_scores(context)
    sort_out(context.meter)
    for diagnostic in diagnostics:
        if diagnostic.probe is not None:
            diagnostic.probe(context)


def look_again(context: StageContext) -> None:
    """The same batch twice shows randomness. Batches of other sizes show rounding, or dependence on the batch."""
    if context.plan.budget < _LEAST_TO_LOOK_AGAIN:
        return
    repeat_the_batch(context)
    if not context.oracle.state.random:
        compare_batch_sizes(context)
