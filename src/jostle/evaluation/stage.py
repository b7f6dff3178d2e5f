"""A strategy is a list of stages, with the diagnostics that watch them."""

from collections.abc import Callable
from dataclasses import dataclass

from jostle.engine.objectives import Objective
from jostle.evaluation.context import StageContext
from jostle.evaluation.findings import Facts, Finding

Work = Callable[[StageContext], None]
Reason = Callable[[StageContext], str | None]  # It says why a stage is to run, or returns None if it is not.


def always(context: StageContext) -> str:
    return "it always runs"


def both(first: Reason, second: Reason) -> Reason:
    return lambda context: first(context) and second(context)


@dataclass(frozen=True)
class Stage:
    name: str  # The log shows this. With the radius, it also names the stage's random draws.
    work: Work
    when: Reason = always
    objective: type[Objective] | None = None  # If given, the stage is only for runs with this objective.
    needs_survivors: bool = True
    closes: bool = False  # If true, it runs again after any stage that other shards call for.
    streams: str | None = None  # If given, this names its random draws.


class ProofStage(Stage):
    """A stage of this kind runs again to check stored proofs, if the model may have changed."""


@dataclass(frozen=True)
class Diagnostic:
    """A diagnostic turns measurements into a finding, or into nothing. It may measure at two moments of its own."""

    finding: Callable[[Facts], Finding | None]
    probe: Work | None = None  # This runs once for each shard, before any attack.
    at_close: Work | None = None  # This runs when a shard has finished a radius.


@dataclass(frozen=True)
class Strategy:
    opening: Work  # This runs straight after the clean inputs are first scored.
    stages: tuple[Stage, ...]
    diagnostics: tuple[Diagnostic, ...] = ()
