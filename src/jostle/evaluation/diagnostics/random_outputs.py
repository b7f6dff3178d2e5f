"""Notice a model that answers the same input differently from call to call."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.engine.meter import QueryMeter
from jostle.engine.opening import settle_clean
from jostle.engine.rounding import apart, could_be_rounding, note_batch_changes, tolerance, typical_range
from jostle.engine.verifiers import DRAWS, SINGLE_ATTACK
from jostle.evaluation.context import StageContext
from jostle.evaluation.findings import Facts, Finding, Severity
from jostle.evaluation.measurements import Measurement, PerInput, highest, per_input
from jostle.evaluation.stage import Diagnostic
from jostle.models.gradients.source import widened
from jostle.models.session import own_randomness

_CLEAN_DRAWS = 16  # The clean scores are averaged over so many calls, if those take at most a quarter of the budget.
_SEEDED_INPUTS = 8
_LEAST_FINAL_DRAWS = 16


@dataclass
class Randomness(Measurement):
    drift: PerInput = per_input()  # Two calls on the same batch differed by this share of the scores' range.

    holds_at_every_radius = True


@dataclass
class FinalDraws(Measurement):
    final_draws: int = highest()


def repeat_the_batch(context: StageContext) -> None:
    meter, x, model = context.meter, context.clean, context.oracle.state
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
    context.measured[Randomness].drift = context.outcomes.by_input(
        every[drift > 0], drift[drift > 0] / typical_range(first)
    )


def seeded_scores(meter: QueryMeter, x: Tensor, check: bool = False) -> Tensor:
    """Ask about one row at a time under a fixed seed, so that the batch size cannot change a random model's draws."""
    ask, rows = meter.check if check else meter.scores, torch.arange(len(x), device=x.device)
    with own_randomness(0, x.device):
        scores = [ask(row[None], x[row, None]) for row in rows]
    return torch.cat([widened(one, scores[-1].shape[1]) for one in scores]).cpu()


def settle_clean_scores(context: StageContext) -> None:
    if context.oracle.state.random and context.plan.budget >= 4 * _CLEAN_DRAWS:
        _keep_seeded_scores(context)
        _average_draws(context)


def _keep_seeded_scores(context: StageContext) -> None:
    """Keep scores that a resumed run can compare the model with. They are of no use if the seed does not fix them."""
    first, second = (seeded_scores(context.meter, context.clean[:_SEEDED_INPUTS]) for _ in range(2))
    if not apart(first, second).any():
        context.shard.witnesses.seeded_scores = first


def _average_draws(context: StageContext) -> None:
    """One unlucky answer is no mistake yet."""
    meter, x = context.meter, context.clean
    every = torch.arange(len(x), device=x.device)
    draws = [meter.answers(every, x) for _ in range(_CLEAN_DRAWS)]
    meter.count_errors(every.repeat(_CLEAN_DRAWS), torch.cat([answers.scores[:, :1] for answers in draws]))
    settle_clean(meter, draws, context.batch.truth, context.batch.targets)


def finding(facts: Facts) -> Finding | None:
    if not facts.random:
        return None
    drift, draws = facts.measured[Randomness].drift, facts.measured[FinalDraws].final_draws
    enough = draws >= _LEAST_FINAL_DRAWS or not facts.survivors or not facts.has_radius
    severity: Severity = "masked" if enough else "inconclusive"
    summary = "The model answers the same input differently from call to call. Gradients were averaged over draws. "
    if not facts.has_radius:
        summary += f"Each distance is that of a point which fooled {SINGLE_ATTACK.needed} of {DRAWS} fresh calls."
    else:
        summary += f"The figure is expected accuracy: each final point was frozen, then judged on {draws} fresh draws."
    advice = "An attacker who may try many times will do better than this figure."
    numbers = {"inputs_that_changed": len(drift), "draws": draws}
    return Finding("random_outputs", severity, summary, advice, numbers, sorted(drift))


DIAGNOSTIC = Diagnostic(finding)
