"""Work out what the user's model and data are, and bring them together."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from jostle.data.source import Source
from jostle.domains.arrays import files as array_files
from jostle.domains.arrays.extra_inputs import by_name
from jostle.domains.arrays.files import ARRAY_SUFFIXES
from jostle.domains.catalogue import DOMAINS
from jostle.domains.pictures.preprocessing import imagenet_classes
from jostle.domains.tables.files.reading import TABLE_SUFFIXES
from jostle.errors import InputError, one_of
from jostle.goals import Goal
from jostle.models.card import Card, card_of, with_names
from jostle.models.loading import Loaded, is_booster, knowing_classes, load_model, output_name_left, with_class_values
from jostle.models.output_kinds import KINDS
from jostle.models.session import layers_in_training_mode
from jostle.problem.earlier import EarlierExamples
from jostle.problem.goal import build_goal, targets_for, truth_for
from jostle.problem.options import Options
from jostle.problem.problem import Labelling, Problem
from jostle.problem.single_output import with_output_settled
from jostle.problem.trials import TrialTally, is_rehearsal, may_try


class ProblemBuilder:
    """This builds the problems of one call, which differ only in their threats. It loads the model once."""

    def __init__(self, model: Any, x: Any, y: Any, options: Options) -> None:
        self._model, self._x, self._y, self._options = model, x, y, options
        self._built: dict[tuple[str, bool], tuple[Problem, int]] = {}

    @cached_property
    def _loaded(self) -> Loaded:
        return _loaded(self._model, self._x, self._y, self._options)

    def __call__(self, **threat: Any) -> Problem:
        """Return the problem with these options of the threat changed. What a rehearsal built is not used for a run."""
        key = repr(threat), is_rehearsal()
        if key not in self._built:
            options = replace(self._options, threat=replace(self._options.threat, **threat))
            with (tally := TrialTally(is_rehearsal())).counting():
                self._built[key] = _problem(self._model, self._loaded, self._x, self._y, options), tally.most_rows
        problem, trial_rows = self._built[key]
        may_try(trial_rows)
        return problem


def build_problem(given_model: Any, x: Any, y: Any, options: Options) -> Problem:
    return _problem(given_model, _loaded(given_model, x, y, options), x, y, options)


def _loaded(given_model: Any, x: Any, y: Any, options: Options) -> Loaded:
    if isinstance(x, str | Path) and not Path(x).exists():
        raise InputError(f"There is no file or folder {x}.")
    if options.label is not None and y is not None:
        raise InputError("Labels were given twice: as y (--labels), and as the column `label`. Leave one out.")
    return load_model(given_model, options.loading, options.model.output_name, tuple(by_name(options.extra_inputs)))


def _problem(given_model: Any, loaded: Loaded, x: Any, y: Any, options: Options) -> Problem:
    model = with_class_values(loaded.model, with_names(Card(), options.class_names).names)
    if options.model.keep_mode and not isinstance(model, nn.Module):
        raise InputError("keep_mode is for a torch module. No other kind of model has its mode changed.")
    card = with_names(card_of(model), options.class_names)
    output = None if options.model.output is None else one_of("output", options.model.output, KINDS)
    goal = build_goal(options.goal, card, output)
    calling = replace(
        options.model,
        output=output,
        output_name=output_name_left(given_model, model, options.model.output_name),
        class_names=card.names if options.class_names is not None else (),
        form=goal.reply_form,
        device=loaded.device,
    )
    y = array_files.read_labels(Path(y)) if isinstance(y, str | Path) else y
    labelling = Labelling(goal, partial(_truth, goal, y, card))
    problem = _with_data(
        knowing_classes(model, calling.class_names), x, card, replace(options, model=calling), labelling
    )

    count, labels, target = problem.source.count, problem.source.labels if y is None else y, options.goal.target
    if synsets := imagenet_classes(options.pictures, card, labels):
        card = replace(card, names=synsets, synsets=synsets)
        problem = replace(problem, options=replace(problem.options, class_names=synsets))
    elif y is None and (names := problem.source.class_names) and not (card.names or card.classes):
        card = replace(card, names=names)
        problem = replace(problem, options=replace(problem.options, class_names=names))
    truth = _truth(goal, y, card, problem.source)
    notes = [problem.source.note, card_of(problem.model).note, loaded.note, *problem.notes]
    if options.loading.weights is None:  # A file of weights keeps no mode.
        notes.append(_mode_note(model, calling.keep_mode))
    if truth is None:
        notes.append("No labels were given, so the model's own predictions serve as the truth.")
    problem = replace(
        problem,
        goal=goal,
        labels=truth,
        targets=None if target is None else targets_for(goal, target, card, truth, count),
        candidates=None if options.candidates is None else _candidates(options.candidates, problem),
        given=x,
        data_name=Path(x).name if isinstance(x, str | Path) else None,
        class_names=card.names or tuple(map(str, card.classes)),
        class_values=card.classes,
        notes=[note for note in notes if note],
    )
    return with_output_settled(problem)


def checked_in_memory(problem: Problem) -> Problem:
    """Return the problem with all its inputs read once, and known to fit the threat."""
    x = problem.source.read(0, problem.source.count)
    problem.domain.require_searchable(problem.threats[0], x, 0)
    return replace(problem, source=replace(problem.source, read=lambda start, stop: x[start:stop]))


def _truth(goal: Goal, y: Any, card: Card, source: Source) -> Tensor | None:
    labels = source.labels if y is None else y
    return None if labels is None else truth_for(goal, labels, card, source.count)


def _with_data(model: Any, x: Any, card: Card, options: Options, labelling: Labelling) -> Problem:
    # A booster's classes do not show that the labels are numbers.
    for_reading = replace(card, classes=()) if is_booster(model) else card
    opened = (domain.read(x, for_reading, options) for domain in DOMAINS.values())
    if (data := next((data for data in opened if data is not None), None)) is None:
        kinds = ", ".join(ARRAY_SUFFIXES + TABLE_SUFFIXES)
        raise InputError(f"{x} is of no kind that jostle reads. Give a folder of images, or one of: {kinds}.")
    domain = next(domain for domain in DOMAINS.values() if domain.claims(data, card_of(model), options))
    return domain.problem(model, data, x, options, labelling)


def _candidates(given: Any, problem: Problem) -> Tensor:
    """Return points shaped (inputs, count, ...), from a set with one for each input or a list of such sets."""
    sets = given if isinstance(given, list | tuple) else [given]
    if not sets:
        raise InputError("candidates is an empty list. Leave it out.")
    return torch.stack([points for one in sets for points in _sets_in(one, problem)], 1)


def _sets_in(given: Any, problem: Problem) -> Sequence[Tensor]:
    if not isinstance(given, EarlierExamples):
        return problem.domain.candidates(given, problem)
    if given.sample is None:
        return problem.domain.candidates(given.points, problem)
    if max(given.sample) >= problem.source.count:
        raise InputError("The candidates are from a run on a sample of more inputs than these. Give it the same data.")
    (points,) = problem.domain.candidates(
        given.points, replace(problem, source=replace(problem.source, count=len(given.sample)))
    )
    whole = points.new_full((problem.source.count, *points.shape[1:]), torch.nan)
    return [whole.index_copy(0, torch.tensor(given.sample), points)]


def _mode_note(model: Any, keep_mode: bool) -> str:
    if keep_mode or not (layers := layers_in_training_mode(model)):
        return ""
    return (
        f"The model came in training mode, and was run in eval mode, which changes its {' and '.join(layers)} layers. "
        "If it is deployed as it came, as for MC dropout, pass --keep-mode (keep_mode=True)."
    )
