"""Take back the changes to a table's row that its success does not need, so that the rest mean something."""

from jostle.evaluation.context import ShardContext


def sparsify(context: ShardContext) -> None:
    """One query for each changed column. A point is kept only if that query shows it clearly fools the model."""
    outcomes, x = context.outcomes, context.x
    fresh = outcomes.broken_at == context.radius
    for column in range(x.shape[1]):
        changed = outcomes.best[:, column] != x[:, column]
        rows = (fresh & changed & (outcomes.queries < context.ceiling)).nonzero()[:, 0]
        if len(rows):
            trial = outcomes.best[rows]
            trial[:, column] = x[rows, column]
            context.judge.improve(rows, trial)
