"""Ask the model about a few clean inputs before a run, to settle what neither the data nor the model declares."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from jostle.data.source import Source
from jostle.errors import InputError, ModelError
from jostle.goals.answers import Answers
from jostle.models.options import ModelOptions
from jostle.models.oracle import Oracle
from jostle.models.session import session

MOST_INPUTS = 64
_TALLY: ContextVar["TrialTally | None"] = ContextVar("the trials of the problem being built", default=None)


@dataclass
class TrialTally:
    """The most rows that the trials take while a problem is built. In a rehearsal, none of them is made."""

    is_rehearsal: bool
    most_rows: int = 0

    @contextmanager
    def counting(self) -> Iterator[None]:
        token = _TALLY.set(self)
        try:
            yield
        finally:
            _TALLY.reset(token)


def is_rehearsal() -> bool:
    return (tally := _TALLY.get()) is not None and tally.is_rehearsal


def may_try(most_rows: int) -> bool:
    """Declare a trial, and return whether to make it. Every query before a run must be declared here."""
    if (tally := _TALLY.get()) is None:
        return True
    tally.most_rows += most_rows
    return not tally.is_rehearsal


@dataclass(frozen=True)
class CleanSample:
    """Some inputs, with their places in the data and their labels if there are any."""

    x: Tensor
    index: Tensor
    truth: Tensor | None

    @staticmethod
    def of(source: Source, truth: Tensor | None, most: int = MOST_INPUTS) -> "CleanSample":
        """Spread the sample over the data, which is often sorted by class."""
        index = torch.linspace(0, source.count - 1, min(most, source.count), dtype=torch.float64).round().long()
        return CleanSample.at(source, truth, index)

    @staticmethod
    def at(source: Source, truth: Tensor | None, index: Tensor) -> "CleanSample":
        x = torch.cat([source.read(place, place + 1) for place in index.tolist()])
        return CleanSample(x, index, None if truth is None else truth[index])

    def answers(self, model: Any, options: ModelOptions) -> Answers | None:
        """Return None if the model fails, or its reply cannot be read. The run itself then says why."""
        oracle = Oracle(model, self.x, options)
        classes = self.truth if self.truth is not None and self.truth.ndim == 1 else None
        if classes is not None:
            oracle.reader.reading.classes = max(oracle.reader.reading.classes, int(classes.max()) + 1)
        try:
            with session(model, [], options.keep_mode, 0, oracle.device):
                parts = oracle.outputs(self.x.to(oracle.device), self.index)
            oracle.reader.scores_in(parts, classes)
            answers = oracle.reader.read(parts)
        except (InputError, ModelError):
            return None
        lacks_a_class = classes is not None and int(classes.max()) >= answers.scores.shape[1]
        return None if lacks_a_class or answers.scores.isnan().all() else answers
