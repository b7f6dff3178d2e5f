"""The first look at a shard: whether the model's replies can be repeated, and which inputs need an attack."""

import math

import torch
from torch import Tensor

from jostle.engine.judge import apart, rounding_noise, tolerance
from jostle.engine.meter import QueryMeter
from jostle.engine.opening import settle_clean
from jostle.engine.outcomes import Status
from jostle.engine.rounding import WIDEST_RANGE, could_be_rounding, note_batch_changes
from jostle.evaluation.context import ShardContext
from jostle.evaluation.inverted_scores import inverted_scores
from jostle.evaluation.preprocessing import better_preprocessing
from jostle.models.card import card_of
from jostle.models.gradients.source import widened
from jostle.models.session import own_randomness

_LEAST_TO_LOOK_AGAIN = 8  # queries in the budget
_CLEAN_DRAWS = 16  # for a random model, if they take at most a quarter of the budget
_SEEDED_INPUTS = 8
_BATCH_TRIALS = 4  # inputs
_WORTH_A_FINDING = 0.005  # of the scores' range. Another batch changes less than this in TF32 and float16


def clean_pass(context: ShardContext) -> None:
    outcomes, batch, oracle = context.outcomes, context.batch, context.oracle
    context.measurements.output_kind = "score" if oracle.options.form.raw else oracle.state.reading.kind or ""
    look_again(context)
    if context.random and context.plan.budget >= 4 * _CLEAN_DRAWS:
        _keep_seeded_scores(context)
        _average_draws(context)
    card = card_of(oracle.model)
    if (
        not batch.number
        and batch.truth is not None
        and not (oracle.options.standardise or card.resize or card.takes_bytes)
    ):
        context.measurements.better_preprocessing = better_preprocessing(context)
    context.measurements.inverted_scores = inverted_scores(context)
    # A wrong answer needs no attack, whatever the target.
    hopeless = outcomes.clean_right + outcomes.clean_abstained == 0
    wrong = hopeless if context.random else hopeless | (outcomes.margin > 0)
    status = torch.where(wrong, Status.WRONG, Status.OPEN)
    if batch.targets is not None:
        status[outcomes.reference == outcomes.truth] = Status.LEFT_OUT
    outcomes.status = torch.where(outcomes.usable, status, Status.ERROR)
    outcomes.distance = torch.where(outcomes.status == Status.WRONG, 0, math.inf).double()


def seeded_scores(meter: QueryMeter, x: Tensor, check: bool = False) -> Tensor:
    """One row at a time under a fixed seed, so that the batch size cannot change a random model's draws."""
    ask, rows = meter.check if check else meter.scores, torch.arange(len(x), device=x.device)
    with own_randomness(0, x.device):
        scores = [ask(row[None], x[row, None]) for row in rows]
    return torch.cat([widened(one, scores[-1].shape[1]) for one in scores]).cpu()


def look_again(context: ShardContext) -> None:
    """The same batch twice shows randomness. Batches of other sizes show rounding, or dependence on the batch."""
    if context.plan.budget < _LEAST_TO_LOOK_AGAIN:
        return
    _repeat_the_batch(context)
    if not context.random:
        _compare_batch_sizes(context)


def _repeat_the_batch(context: ShardContext) -> None:
    meter, x, model = context.meter, context.x, context.oracle.state
    every, first = torch.arange(len(x), device=x.device), context.outcomes.clean_scores
    allowed = tolerance(model, first, same_batch=True)
    second = meter.scores(every, x)
    drift = apart(first, second)
    if (drift <= allowed).all():
        return
    # The first call may have been split otherwise, while a server's limit or the memory's was being found.
    if could_be_rounding(model, drift) and (apart(second, meter.scores(every, x)) <= allowed).all():
        note_batch_changes(model, drift)
        return
    model.random = True
    context.measurements.drift = context.by_input(every[drift > 0], drift[drift > 0] / _typical_range(first))


def _compare_batch_sizes(context: ShardContext) -> None:
    """Ask about a few inputs alone and beside their own copies, and compare with their replies in the full batch."""
    meter, x, model, first = context.meter, context.x, context.oracle.state, context.outcomes.clean_scores
    some = context.outcomes.usable.nonzero()[:_BATCH_TRIALS, 0]
    if not len(some) or context.oracle.batch_size == 1:
        return

    def changes_in_batches_of(size: int) -> Tensor:
        batches = (row.repeat(size) for row in some)
        return torch.cat([apart(first[rows[:1]], meter.scores(rows, x[rows])[:1]) for rows in batches])

    changes = torch.maximum(changes_in_batches_of(1), changes_in_batches_of(2))
    model.batches_compared = True
    shares = changes / _typical_range(first)
    if ((changes > tolerance(model, first[some])) & (shares > _WORTH_A_FINDING)).any():
        context.measurements.batch_effect = context.by_input(some, shares)
    if (changes <= rounding_noise(model, first[some])).all():
        return
    if could_be_rounding(model, changes):
        note_batch_changes(model, changes)
    else:
        model.batch_noise = float(changes.max())


def _typical_range(scores: Tensor) -> float:
    return float((scores.amax(1) - scores.amin(1)).nan_to_num().clamp(max=WIDEST_RANGE).mean()) + 1e-12


def _keep_seeded_scores(context: ShardContext) -> None:
    """What a resumed run compares a random model with. It is of no use if the seed does not fix it."""
    first, second = (seeded_scores(context.meter, context.x[:_SEEDED_INPUTS]) for _ in range(2))
    if not apart(first, second).any():
        context.shard.witnesses.seeded_scores = first


def _average_draws(context: ShardContext) -> None:
    """One unlucky answer is no mistake yet."""
    meter, x = context.meter, context.x
    every = torch.arange(len(x), device=x.device)
    draws = [meter.answers(every, x) for _ in range(_CLEAN_DRAWS)]
    meter.count_errors(every.repeat(_CLEAN_DRAWS), torch.cat([answers.scores[:, :1] for answers in draws]))
    settle_clean(meter, draws, context.batch.truth, context.batch.targets)
