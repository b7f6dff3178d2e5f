"""Take back the changes to a table's row that its success does not need, so that the rest mean something."""

from jostle.evaluation.context import ShardContext


def sparsify(context: ShardContext) -> None:
    """One query for each changed column. A point is kept only if that query shows it clearly fools the model."""
    outcomes, x = context.outcomes, context.x
    untried = (outcomes.best != x) & (outcomes.broken_at == context.radius)[:, None]
    while len(rows := (untried.any(1) & (outcomes.queries < context.ceiling)).nonzero()[:, 0]):
        columns = untried[rows].byte().argmax(1, keepdim=True)  # each row's first
        untried[rows, columns[:, 0]] = False
        context.judge.improve(rows, outcomes.best[rows].scatter(1, columns, x[rows].gather(1, columns)))
