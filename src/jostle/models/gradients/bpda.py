"""Take gradients past a defence by BPDA (Athalye et al. 2018), with nothing asked of the user.

The scores, and so every success, are the model's own. Only the gradient comes from a replay of its forward pass.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from jostle.errors import InputError, ModelError
from jostle.goals.answers import Answers
from jostle.models.gradients.soft_relu import soft_relus
from jostle.models.gradients.source import Gradients, GradientSource, LossRequest, NoGradient, gathered, positions_of
from jostle.models.oracle import Oracle, ran_out_of_memory
from jostle.models.replies.parts import Parts
from jostle.models.tracing import heads
from jostle.models.tracing.heads import Head
from jostle.models.tracing.node import TapeNode, ancestors
from jostle.models.tracing.replay import replay
from jostle.models.tracing.smoothing import has_steps, smooth_replay
from jostle.models.tracing.tape import Tape

_MOST_ALONE = 4  # At most this many members of an ensemble are attacked by themselves.
_LEAST_NOISE, _MOST_NOISE = 0.5, 3.0  # These multiples of an attack's reach smooth the steps at softness 0 and 1.

# Given the places of some inputs in the data, this returns how far an attack moves each of their values.
NoiseReach = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class View:
    """A view says what is differentiated: the model's output, or some of the class scores inside it."""

    inside: bool
    members: tuple[int, ...] | None = None  # None means all of them.
    smoothed_over: NoiseReach | None = None  # With this, steps are replaced by their mean under noise.


OUTPUT, ALL_MEMBERS = View(inside=False), View(inside=True)


class BPDA:
    def __init__(self, oracle: Oracle) -> None:
        self._oracle, self._read_inside = oracle, oracle.stand_in_reader()
        # By their number of axes, this holds the sign of each candidate for class scores, from the first batch.
        self._orientations: dict[int, list[int]] = {}
        self._working: set[View] = set()
        self.members = 0
        self.has_steps = False  # This becomes true once a gradient has passed through a coarse step, such as `sign`.

    def source(self, view: View) -> GradientSource:
        """Return a source of gradients, which raises NoGradient if the model has no such view."""
        return partial(self._gradients, view)

    def parts(self) -> list[View]:
        """Return views of single members, and of each pair if there are three.

        Of many members, only a few are taken.
        """
        count = self.members
        if count < 2:
            return []
        alone = torch.linspace(0, count - 1, min(count, _MOST_ALONE)).round().long().tolist()
        majorities = list(itertools.combinations(range(count), 2)) if count == 3 else []
        return [View(True, members) for members in [*majorities, *((member,) for member in alone)]]

    def _gradients(self, view: View, rows: Tensor, request: LossRequest) -> Gradients:
        if self._oracle.arrays or not self._oracle.dtype.is_floating_point:
            raise NoGradient("it does not take float tensors")
        return gathered(
            self._oracle.in_batches(len(rows), lambda span: self._batch_gradients(view, rows, span, request))
        )

    def _batch_gradients(self, view: View, rows: Tensor, span: slice, request: LossRequest) -> Gradients:
        batch, positions = rows[span].detach(), positions_of(span, rows.device)
        tape = Tape(batch)
        try:
            with tape.recording():
                parts = self._oracle.call(batch, request.index_of(span))
        except ModelError as error:
            if self._working or ran_out_of_memory(error.__cause__ or error):
                raise
            raise NoGradient(str(error), span.stop) from error
        answers = self._oracle.reader.read(parts)
        scores = request.scores(answers, positions)
        try:
            with torch.enable_grad():
                leaf = batch.clone().requires_grad_()
                values_of = partial(self._values, view, tape, leaf, request.softness, request.index_of(span))
                replayed = self._replayed(view, tape, values_of, parts, answers)
                guide = request.scores(replayed, positions)
                loss = request.loss(guide, positions)
                (gradient,) = torch.autograd.grad(loss.sum(), leaf)
        except (RuntimeError, TypeError, ValueError, IndexError, NoGradient) as error:
            if ran_out_of_memory(error):
                raise
            if view not in self._working:
                raise NoGradient(str(error), span.stop) from error
            return Gradients(scores, scores[:, 0] * 0, torch.zeros_like(batch), scores)  # Another branch was taken.
        self._working.add(view)
        return Gradients(scores, loss, gradient, guide)

    def _values(
        self, view: View, tape: Tape, leaf: Tensor, softness: float, index: Tensor | None, wanted: list[TapeNode]
    ) -> list[Tensor]:
        if view not in self._working:
            self.has_steps |= has_steps(tape.nodes, wanted)
        if view.smoothed_over is None or index is None:
            with soft_relus(softness):
                return replay(tape.nodes, leaf, wanted)
        multiple = _LEAST_NOISE + softness * (_MOST_NOISE - _LEAST_NOISE)
        return smooth_replay(tape.nodes, leaf, wanted, multiple * view.smoothed_over(index).to(leaf))

    def _replayed(
        self,
        view: View,
        tape: Tape,
        values_of: Callable[[list[TapeNode]], list[Tensor]],
        parts: Parts,
        answers: Answers,
    ) -> Answers:
        if not view.inside:
            name = self._oracle.state.reading.part or ""
            if (node := tape.node_of(parts[name])) is None or answers.labels_only:
                raise NoGradient("its output cannot be traced to its input")
            (output,) = values_of([node])
            return self._oracle.reader.read(parts | {name: output})
        members = self._members(tape, answers)
        chosen = members if view.members is None else [members[number] for number in view.members]
        if not chosen:
            raise NoGradient("no scores for the classes appear inside it")
        wanted = [node for head in chosen for node in head.nodes]
        values = dict(zip(wanted, values_of(wanted)))
        mean = torch.stack([head.scores([values[node] for node in head.nodes]) for head in chosen]).mean(0)
        try:
            return self._read_inside(mean, len(mean))
        except (InputError, ModelError) as error:
            raise NoGradient(str(error)) from error

    def _members(self, tape: Tape, answers: Answers) -> list[Head]:
        """Return the class scores inside the model, each with the sign that makes high mean likely."""
        members = self._heads(tape, answers, axes=2) or self._heads(tape, answers, axes=3)
        # A hidden layer may agree by chance. The narrowest rows are the last before the answer.
        members = [head for head in members if head.width == min(other.width for other in members)]
        feeding = {node for head in members for node in ancestors(tape.nodes, head.nodes[0].parents)}
        members = [head for head in members if head.nodes[0] not in feeding or len(members) > 2] or members
        self.members = len(members)
        return members

    def _heads(self, tape: Tape, answers: Answers, axes: int) -> list[Head]:
        """Return the tensors of so many axes that rank the classes as the model's answers do."""
        reading, form = self._oracle.state.reading, self._oracle.options.form
        all_known = reading.columns == reading.classes
        widths = heads.widths_for(reading.classes, all_known, spare_column=form.no_answer == reading.classes - 1)
        widths = range(1, widths.stop) if reading.classes == 2 and not form.tags else widths
        found = heads.candidates(tape.nodes, len(answers.scores), widths, axes)
        if len(self._orientations.get(axes, ())) != len(found):
            self._orientations[axes] = [heads.orientation(head, answers.scores, form.tags) for head in found]
        return [replace(head, sign=sign) for head, sign in zip(found, self._orientations.get(axes, ())) if sign]
