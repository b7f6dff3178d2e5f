"""Read whatever a model returns as one row of class scores per input, on a logit scale."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.errors import InputError, ModelError, one_of
from jostle.goals.answers import Answers, ReplyForm, led_by, signed_by
from jostle.models.output_kinds import KINDS
from jostle.models.replies import top_scores
from jostle.models.replies.labels import MOST_CLASSES, NO_ANSWER
from jostle.models.replies.parts import CLASSES, DECISION, Parts, has_no_repeats
from jostle.models.replies.roles import choose_part

_INVERTED_AGREEMENT = 0.9  # Scores are read upside down if this share of the decisions go with the lowest.
_SUM_TOLERANCE = 0.051  # It allows for probabilities that were rounded to two decimals.
_FEW_ROWS = 16


@dataclass
class Reading:
    """This holds what a model's replies have been taken to mean so far."""

    kind: str | None = None
    guessed: bool = True
    part: str | None = None  # This part of the reply holds the scores.
    columns: int = 0  # That part has this many columns. It is 0 until the first reply.
    classes: int = 2  # For labels and lists of the top few, this counts the classes seen so far.
    precision: float = torch.finfo(torch.float32).eps
    shown: int | None = None  # A reply holds this many scores, if it does not hold all.
    orientation: int = 1  # This and `shift` bring the scores in line with the model's own decisions.
    shift: float = 0.0
    overruled: bool = False  # A decision has been seen to differ from the highest score.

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
    """A reader works out from the first replies what they mean, unless it was told, and reads the rest alike."""

    def __init__(self, kind: str | None, named_classes: int, wanted_part: str | None, form: ReplyForm) -> None:
        self._named_classes, self._wanted_part, self._form = named_classes, wanted_part, form
        if form.raw:
            kind = "logits"
        elif kind:
            kind = one_of("output", kind, KINDS)
        self.reading = Reading(kind, guessed=kind is None, classes=max(2, named_classes))

    def scores_in(self, parts: Parts, truth: Tensor | None = None) -> Tensor:
        """Return the part that holds the scores, as it came. The true classes, if known, help to find it."""
        if self.reading.part not in parts:
            self.reading.part = choose_part(parts, self._wanted_part, None if self._form.tags else truth)
        return parts[self.reading.part]

    def needs_more(self, raw: Tensor) -> bool:
        """Return whether there are too few rows to tell logits between 0 and 1 from independent probabilities."""
        unsettled = self.reading.kind is None and (raw.shape[1] == 1 or self._form.tags) and len(raw) < _FEW_ROWS
        return unsettled and _in_unit_range(raw) and not _are_labels(raw)

    def read(self, parts: Parts) -> Answers:
        """Turn the parts of a reply into answers. Gradients pass through."""
        raw, reading = self.scores_in(parts), self.reading
        first = not reading.columns
        if first:
            self._settle(raw.detach(), parts)
        if raw.shape[1] != reading.columns:
            raise ModelError(f"The model returned {reading.columns} columns at first and now {raw.shape[1]}.")
        values = raw if raw.dtype == torch.float64 else raw.float()
        if self._form.tags:
            return self._read_tags(values, parts.get(DECISION))
        if DECISION in parts and parts[DECISION].shape[1] > 1:
            raise InputError("The model gives several tags for each input. Pass multi_label=True.")
        if reading.kind == "labels" and DECISION in parts:
            return self._read_labels(parts[DECISION].float(), None)
        if reading.kind == "labels":
            return self._read_labels(values, parts.get(CLASSES))
        answers = self._read_all(values) if reading.shown is None else self._read_top_few(values, parts.get(CLASSES))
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
            if not _in_unit_range(finite):
                return "logits"
            return "probabilities" if raw.is_floating_point() else "labels"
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

    def _read_all(self, values: Tensor) -> Answers:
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

    def _read_top_few(self, values: Tensor, classes: Tensor | None) -> Answers:
        reading = self.reading
        self._reconsider_probabilities(values)
        if classes is None:
            spoilt = values.isnan().sum(1, keepdim=True) > reading.columns - (reading.shown or 0)
        else:
            spoilt = (values.isnan() & (classes >= 0)).any(1, keepdim=True)
            values = top_scores.spread_out(values, classes, self._classes_seen(classes))
        scores = torch.where(spoilt, math.nan, top_scores.bounded(values, reading.kind == "probabilities"))
        return Answers(scores, scores, shown=reading.shown)

    def _read_labels(self, values: Tensor, classes: Tensor | None) -> Answers:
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
            return self._read_mistaken_labels(values, labels.nan_to_num(0, 0, 0))
        usable = (labels.isfinite() & (labels < MOST_CLASSES)).all(1, keepdim=True)
        index = torch.where(usable, labels, 0).long()
        scores = F.one_hot(index, self._classes_seen(index)).amax(1) * ~abstained[:, :1]
        scores = torch.where(usable, scores.float(), math.nan)
        shown = labels.shape[1] if labels.shape[1] > 1 else None
        return Answers(scores, scores, abstained=abstained[:, 0], labels_only=True, shown=shown)

    def _read_mistaken_labels(self, values: Tensor, finite: Tensor) -> Answers:
        """Read the replies as probabilities if the first were all 0 or 1 and later ones lie between, or else refuse."""
        reading = self.reading
        if _are_labels(finite.abs()):
            raise _negative_label(finite)
        if not (reading.guessed and reading.classes == 2 and _in_unit_range(finite)):
            raise self._misread(finite)
        reading.kind = "probabilities"
        return self._read_all(values)

    def _read_tags(self, values: Tensor, decisions: Tensor | None) -> Answers:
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
            reading.orientation = _orientation(scores[usable], decisions[usable], reading.kind != "logits")
            reading.shift = _threshold_shift(reading.orientation * scores[usable], decisions[usable])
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
        reading.kind = "logits"  # The predicted classes so far are the same either way.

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
    return raw.shape[1] == form.listed > 1 and not raw.is_floating_point() and has_no_repeats(raw)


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


def _orientation(scores: Tensor, decisions: Tensor, probabilities: bool) -> int:
    """Return 1 if high scores go with the decisions, -1 if low ones do, and 0 if the scores say too little."""
    upright = float((scores.argmax(1) == decisions).float().mean())
    inverted = float((scores.argmin(1) == decisions).float().mean())
    if not probabilities and inverted >= _INVERTED_AGREEMENT and inverted > upright:
        return -1
    return int(upright >= 0.5 or scores.shape[1] == 2)  # With two classes, a threshold explains any disagreement.


def _threshold_shift(scores: Tensor, decisions: Tensor) -> float:
    """Return the log-odds at which the decisions between two classes turn, if the data shows that it is not zero."""
    if scores.shape[1] != 2:
        return 0.0
    odds = scores[:, 1] - scores[:, 0]
    with_no, with_yes = odds[decisions == 0], odds[decisions == 1]
    if not len(with_no) or not len(with_yes):
        return 0.0
    highest_no, lowest_yes = float(with_no.max()), float(with_yes.min())
    separated = highest_no < lowest_yes
    return (highest_no + lowest_yes) / 2 if separated and not highest_no <= 0 <= lowest_yes else 0.0
