"""Read whatever a model returns as one row of class scores per input, on a logit scale."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.errors import InputError, ModelError, one_of
from jostle.goals.answers import Answers, ReplyForm, led_by, signed_by
from jostle.models import decision, top_scores
from jostle.models.decision import NO_ANSWER
from jostle.models.output_kinds import KINDS
from jostle.models.replies import CLASSES, DECISION, Parts, choose_part

MOST_CLASSES = 100_000
_SUM_TOLERANCE = 0.051  # for probabilities that were rounded to two decimals
_FEW_ROWS = 16


@dataclass
class Reading:
    """What a model's replies have been taken to mean so far."""

    kind: str | None = None
    guessed: bool = True
    part: str | None = None  # of the reply, that holds the scores
    columns: int = 0  # of that part; 0 until the first reply
    classes: int = 2  # for labels and lists of the top few: as many as have been seen
    precision: float = torch.finfo(torch.float32).eps
    shown: int | None = None  # scores in a reply, if not all
    orientation: int = 1  # with `shift`, brings the scores in line with the model's own decisions
    shift: float = 0.0
    overruled: bool = False  # whether a decision has been seen to differ from the highest score

    def describe(self, form: ReplyForm) -> str:
        if form.tags:
            return f"{self.kind} of {self.columns} tags"
        if form.raw:
            return "one raw score" if self.columns == 1 else f"raw scores of {self.columns} classes"
        if self.shown is not None:
            return f"{self.kind} of the top {self.shown} classes"
        if self.kind == "labels":
            return "labels"
        if self.columns == 1:
            return f"one {'logit' if self.kind == 'logits' else 'probability'}, of the second of two classes"
        return f"{self.kind} of {self.columns} classes, of which the highest is the answer"


class ScoreReader:
    """Settles what the outputs mean from the first replies, unless it was told."""

    def __init__(self, kind: str | None, named_classes: int, wanted_part: str | None, form: ReplyForm) -> None:
        self._named_classes, self._wanted_part, self._form = named_classes, wanted_part, form
        kind = "logits" if form.raw else kind and one_of("output", kind, KINDS)
        self.reading = Reading(kind, kind is None, classes=max(2, named_classes))

    def scores_in(self, parts: Parts, truth: Tensor | None = None) -> Tensor:
        """The part that holds the scores, as it came. The true classes, if known, help to find it."""
        if self.reading.part not in parts:
            self.reading.part = choose_part(parts, self._wanted_part, None if self._form.tags else truth)
        return parts[self.reading.part]

    def needs_more(self, raw: Tensor) -> bool:
        """A few outputs between 0 and 1 that need not sum to 1 could as well be logits as probabilities."""
        unsettled = self.reading.kind is None and (raw.shape[1] == 1 or self._form.tags) and len(raw) < _FEW_ROWS
        return unsettled and _in_unit_range(raw) and not _are_labels(raw)

    def read(self, parts: Parts) -> Answers:
        """Gradients pass through."""
        raw, reading = self.scores_in(parts), self.reading
        first = not reading.columns
        if first:
            self._settle(raw.detach(), parts)
        if raw.shape[1] != reading.columns:
            raise ModelError(f"The model returned {reading.columns} columns at first and now {raw.shape[1]}.")
        values = raw if raw.dtype == torch.float64 else raw.float()
        if self._form.tags:
            return self._of_tags(values, parts.get(DECISION))
        if DECISION in parts and parts[DECISION].shape[1] > 1:
            raise InputError("The model gives several tags for each input. Pass multi_label=True.")
        if reading.kind == "labels" and DECISION in parts:
            return self._of_labels(parts[DECISION].float(), None)
        if reading.kind == "labels":
            return self._of_labels(values, parts.get(CLASSES))
        answers = self._of_all(values) if reading.shown is None else self._of_top_few(values, parts.get(CLASSES))
        return self._judged_by(parts[DECISION][:, 0], answers, first) if DECISION in parts else answers

    def _settle(self, raw: Tensor, parts: Parts) -> None:
        reading, form, columns = self.reading, self._form, raw.shape[1]
        reading.columns = columns
        if raw.is_floating_point():
            reading.precision = torch.finfo(raw.dtype).eps
        if not form.tags and CLASSES in parts:
            reading.shown = int((parts[CLASSES] >= 0).sum(1).max())
        elif not form.tags and _lists_classes(raw, form):
            reading.shown, reading.kind = columns, "labels"
        elif columns > 1 or form.tags:
            reading.classes = columns
            has_every_score = form.tags or form.raw or DECISION in parts
            reading.shown = None if has_every_score else top_scores.scores_shown(raw)
        reading.kind = reading.kind or self._likely_kind(raw, has_decision=DECISION in parts)
        open_ended = CLASSES in parts or (reading.kind == "labels" and (columns == 1 or reading.shown is not None))
        scored = columns if form.tags else max(2, columns)
        if self._named_classes not in (0, scored) and not open_ended:
            raise InputError(
                f"There are {self._named_classes} class names, and the model has scores for {scored} classes. "
                "Give one name for each, in the model's order, with no header."
            )

    def _likely_kind(self, raw: Tensor, has_decision: bool) -> str:
        if self.reading.shown is not None:
            present = raw.nan_to_num(0, 0, 0)
            within_one = bool((present.sum(1) < 1 + _SUM_TOLERANCE).all())
            return "probabilities" if _in_unit_range(present) and within_one else "logits"
        finite = raw[raw.isfinite().all(1)].double()
        if not len(finite):
            return "logits"
        if self._form.tags:
            whole = not raw.is_floating_point() and _in_unit_range(finite)
            return "labels" if whole else "probabilities" if _in_unit_range(finite) else "logits"
        if raw.shape[1] > 1:
            sums_to_one = bool(((finite.sum(1) - 1).abs() < _SUM_TOLERANCE).all())
            return "probabilities" if sums_to_one and _in_unit_range(finite) else "logits"
        answered = torch.where(self._abstentions(finite), 0, finite)
        if _are_labels(answered) and not has_decision:
            return "labels"
        if not has_decision and (_are_labels(answered + 1) or not raw.is_floating_point()):
            raise _negative_label(answered)
        return "probabilities" if _in_unit_range(finite) else "logits"

    def _abstentions(self, labels: Tensor) -> Tensor:
        no_answer = self._form.no_answer
        return (labels == NO_ANSWER) | (labels == no_answer) if isinstance(no_answer, int) else labels == NO_ANSWER

    def _of_all(self, values: Tensor) -> Answers:
        self._reconsider_probabilities(values)
        logits = self.reading.kind == "logits"
        single = values.shape[1] == 1
        if single:
            values = torch.cat([torch.zeros_like(values) if logits else 1 - values, values], 1)
        if not logits:
            scores = _logarithm(values)
            return Answers(scores, scores, probabilities=values, single_output=single)
        scores = _finite_logits(values)
        return Answers(scores, scores, single_output=single, guessed_logit=single and self.reading.guessed)

    def _of_top_few(self, values: Tensor, classes: Tensor | None) -> Answers:
        reading = self.reading
        self._reconsider_probabilities(values)
        if classes is None:
            spoilt = values.isnan().sum(1, keepdim=True) > reading.columns - (reading.shown or 0)
        else:
            spoilt = (values.isnan() & (classes >= 0)).any(1, keepdim=True)
            values = top_scores.spread_out(values, classes, self._classes_seen(classes))
        scores = torch.where(spoilt, math.nan, top_scores.bounded(values, reading.kind == "probabilities"))
        return Answers(scores, scores, shown=reading.shown)

    def _of_labels(self, values: Tensor, classes: Tensor | None) -> Answers:
        reading = self.reading
        if classes is not None:
            labels = classes.gather(1, values.nan_to_num(-math.inf).argmax(1, keepdim=True)).float()
        elif values.shape[1] > 1 and not _lists_classes(values, self._form, reading.shown):
            labels = torch.where(values.isnan().all(1), math.nan, values.nan_to_num(-math.inf).argmax(1))[:, None]
        else:
            labels = values.detach()
        abstained = self._abstentions(labels)
        labels = torch.where(abstained, 0, labels)
        if not _are_labels(labels.nan_to_num(0, 0, 0)):
            return self._of_mistaken_labels(values, labels.nan_to_num(0, 0, 0))
        usable = (labels.isfinite() & (labels < MOST_CLASSES)).all(1, keepdim=True)
        index = torch.where(usable, labels, 0).long()
        scores = F.one_hot(index, self._classes_seen(index)).amax(1) * ~abstained[:, :1]
        scores = torch.where(usable, scores.float(), math.nan)
        shown = labels.shape[1] if labels.shape[1] > 1 else None
        return Answers(scores, scores, abstained=abstained[:, 0], labels_only=True, shown=shown)

    def _of_mistaken_labels(self, values: Tensor, finite: Tensor) -> Answers:
        """The first replies were all 0 or 1, and later ones lie between."""
        reading = self.reading
        if _are_labels(finite.abs()):
            raise _negative_label(finite)
        if not (reading.guessed and reading.classes == 2 and _in_unit_range(finite)):
            raise self._misread(finite)
        reading.kind = "probabilities"
        return self._of_all(values)

    def _of_tags(self, values: Tensor, decisions: Tensor | None) -> Answers:
        kind = self.reading.kind
        if kind != "logits" and not _in_unit_range(values.nan_to_num(0, 0, 0)):
            raise self._misread(values)
        if kind == "probabilities":
            plain = _logarithm(values) - _logarithm(1 - values)
        else:
            plain = 2 * values - 1 if kind == "labels" else values.nan_to_num(math.nan, 1e4, -1e4)
        scores = plain if decisions is None else signed_by(plain, decisions != 0)
        return Answers(scores, plain, values if kind == "probabilities" else None, labels_only=kind == "labels")

    def _judged_by(self, decisions: Tensor, answers: Answers, first: bool) -> Answers:
        reading, scores = self.reading, answers.scores
        abstained = self._abstentions(decisions) & ((decisions < 0) | (decisions >= scores.shape[1]))
        decisions = torch.where(abstained, scores.nan_to_num().argmax(1), decisions)
        if decisions.max() >= scores.shape[1]:
            raise InputError(
                f"The model answered {int(decisions.max())}, and has scores for {scores.shape[1]} classes. List the "
                "values that it answers with, in the order of its scores: --classes (class_names= in Python)."
            )
        usable = ~scores[:, 0].isnan()
        reading.overruled |= bool(((scores.argmax(1) != decisions) & usable).any())
        if first and reading.overruled:
            reading.orientation = decision.orientation(scores[usable], decisions[usable], reading.kind != "logits")
            reading.shift = decision.threshold_shift(reading.orientation * scores[usable], decisions[usable])
        if reading.orientation:
            shift = F.pad(scores.new_full((1,), reading.shift), (scores.shape[1] - 1, 0))
            judged = led_by(reading.orientation * scores - shift, decisions)
        else:
            judged = F.one_hot(decisions, scores.shape[1]).to(scores.dtype)
        return replace(answers, scores=judged, abstained=abstained)

    def _classes_seen(self, classes: Tensor) -> int:
        self.reading.classes = max(self.reading.classes, int(classes.max()) + 1, (self.reading.shown or 0) + 1)
        return self.reading.classes

    def _reconsider_probabilities(self, values: Tensor) -> None:
        reading = self.reading
        if reading.kind == "logits" or _in_unit_range(finite := values.detach().nan_to_num(0, 0, 0)):
            return
        if not reading.guessed or (reading.columns == 1 and reading.shown is None):
            raise self._misread(finite)
        reading.kind = "logits"  # the predicted classes so far are the same either way

    def _misread(self, values: Tensor) -> InputError:
        seen, kind = f"ranges from {values.min():.3g} to {values.max():.3g}", self.reading.kind
        if not self.reading.guessed:
            return InputError(f"output says {kind}, but the model's output {seen}. Correct it, or leave it out.")
        return InputError(
            f"The model's output looked like {kind} at first, but now {seen}. Say what it is: output='logits', or "
            "output='score' for a raw number such as a cosine."
        )


def _lists_classes(raw: Tensor, form: ReplyForm, shown: int | None = None) -> bool:
    if shown is not None:
        return shown == raw.shape[1]
    distinct = bool((raw.long().sort(1).values.diff(dim=1) != 0).all())
    return raw.shape[1] == form.listed > 1 and not raw.is_floating_point() and distinct


def _negative_label(values: Tensor) -> InputError:
    return InputError(
        f"The model's single output holds whole numbers, {values.min():g} among them, so it could be labels or a "
        f"logit. If that means no answer, say reject={values.min():g}; if the sign is the answer, say output='logits'."
    )


def _are_labels(values: Tensor) -> bool:
    return bool(((values % 1 == 0) & (values >= 0)).all()) if values.dtype != torch.bool else True


def _in_unit_range(values: Tensor) -> bool:
    least, most = values.aminmax()
    return bool((least >= 0) & (most <= 1 + 1e-2))


def _logarithm(probabilities: Tensor) -> Tensor:
    # Zero goes below the logarithm of every positive number, and passes no NaN to the gradient.
    positive = probabilities > 0
    floor = -750.0 if probabilities.dtype == torch.float64 else -105.0
    logarithm = torch.where(positive, torch.where(positive, probabilities, 1).log(), floor)
    return torch.where(probabilities.isfinite().all(1, keepdim=True), logarithm, math.nan)


def _finite_logits(logits: Tensor) -> Tensor:
    """Minus infinity rules a class out, which is legitimate. NaN and plus infinity spoil the row."""
    lowest = logits.detach().nan_to_num(math.nan, math.nan, math.inf).amin(1, keepdim=True)
    return logits.clamp(min=lowest.nan_to_num_(math.nan, math.nan).sub_(100))
