"""Run the attacks that the user asked for by name."""

from collections.abc import Iterator, Sequence
from functools import partial

from torch import Tensor

from jostle.attacks.protocol import Method
from jostle.engine.engine import Task
from jostle.errors import InputError
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.stage import Stage
from jostle.evaluation.tally import Tally
from jostle.models.gradients.source import NoGradient


def run_named(context: StageContext, method: Method, rows: Tensor, allowance: int, early_stop: bool = True) -> None:
    wins = context.measured[Tally].further_wins.setdefault(method.name, set())
    task = Task(
        method, rows, method.name, context.streams, context.subject.own_gradient, allowance, early_stop=early_stop
    )
    try:
        wins |= context.outcomes.indices(launch.pursue(context, task))
    except NoGradient as error:
        raise InputError(
            f"The attack {method.name!r} needs a gradient, and the model has none: {error}. Use 'auto'."
        ) from error


def further_attack_stages(methods: Sequence[Method]) -> Iterator[Stage]:
    """The attacks share the queries that are left with each other, and with the search that follows."""
    for number, method in enumerate(methods):
        work = partial(_with_a_share, method, len(methods) - number + 1)
        yield Stage(f"attack {method.name}", work, lambda context: "it was asked for")


def _with_a_share(method: Method, parts: int, context: StageContext) -> None:
    run_named(context, method, context.survivors, context.spare // parts)
