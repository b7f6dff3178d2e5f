"""Work out what the user's model and data are, and bring them together."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from jostle.data import array_files, images, tables
from jostle.data.datasets import open_dataset
from jostle.data.delimited import read_sheet
from jostle.data.extra_inputs import by_name, read_extra_inputs
from jostle.data.source import Source, in_memory
from jostle.errors import InputError, one_of
from jostle.goals import Goal
from jostle.models.adapters.estimator import Estimator
from jostle.models.adapters.hub import PixelModel
from jostle.models.adapters.onnx import Onnx
from jostle.models.adapters.served.endpoint import Endpoint
from jostle.models.card import Card, card_of
from jostle.models.extra_inputs import LoadedExtraInputs
from jostle.models.loading import is_booster, knowing_classes, load_model, output_name_left, with_class_values
from jostle.models.naming import with_names
from jostle.models.output_kinds import KINDS
from jostle.models.session import layers_in_training_mode
from jostle.problem.array_categories import with_categories_checked
from jostle.problem.arrays import Labelling, array_problem
from jostle.problem.candidates import as_candidates
from jostle.problem.goal import build_goal, targets_for, truth_for
from jostle.problem.options import Options
from jostle.problem.preprocessing import for_reading, imagenet_classes
from jostle.problem.problem import Problem
from jostle.problem.single_output import with_output_settled
from jostle.problem.tables import is_frame, table_problem
from jostle.threats.reach import require_resolution


def build_problem(given_model: Any, x: Any, y: Any, options: Options) -> Problem:
    if isinstance(x, str | Path) and not Path(x).exists():
        raise InputError(f"There is no file or folder {x}.")
    if options.label is not None and y is not None:
        raise InputError("Labels were given twice: as y (--labels), and as the column `label`. Leave one out.")
    loaded = load_model(given_model, options.loading, options.model.output_name, tuple(by_name(options.extra_inputs)))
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
    truth = _truth(goal, y, card, problem.source)
    notes = [problem.source.note, card_of(problem.model).note, loaded.note, *problem.notes]
    notes += [_mode_note(model, calling.keep_mode)] * (options.loading.weights is None)  # a file keeps no mode
    notes += ["No labels were given, so the model's own predictions serve as the truth."] * (truth is None)
    problem = replace(
        problem,
        goal=goal,
        labels=truth,
        targets=None if target is None else targets_for(goal, target, card, truth, count),
        candidates=None if options.candidates is None else as_candidates(options.candidates, problem),
        given=x,
        data_name=Path(x).name if isinstance(x, str | Path) else None,
        class_names=card.names or tuple(map(str, card.classes)),
        class_values=card.classes,
        notes=[note for note in notes if note],
    )
    return with_output_settled(problem)


def checked_in_memory(problem: Problem) -> Problem:
    """With all its inputs read once, and known to fit the threat."""
    x, threat = problem.source.read(0, problem.source.count), problem.threats[0]
    threat.check(x)
    threat.check_statistics_fit(x)
    if problem.table is None:
        require_resolution(threat, x)
    return replace(problem, source=replace(problem.source, read=lambda start, stop: x[start:stop]))


def _truth(goal: Goal, y: Any, card: Card, source: Source) -> Tensor | None:
    labels = source.labels if y is None else y
    return None if labels is None else truth_for(goal, labels, card, source.count)


def _with_data(model: Any, x: Any, card: Card, options: Options, labelling: Labelling) -> Problem:
    # A booster's classes do not show that the labels are numbers.
    data = _open(x, replace(card, classes=()) if is_booster(model) else card, options)
    if is_frame(data):
        _refuse_for_table(model, options)
        return table_problem(model, data, options)
    if options.label is not None and not _lists_labels(x):
        raise InputError("label names a column, and this data has none. Leave it out.")
    calling = replace(options.model, extra_inputs=_extra_inputs(model, x, data.count, options.extra_inputs))
    problem = array_problem(model, data, x, options.threat, calling, options.pictures, labelling)
    return with_categories_checked(problem)


def _refuse_for_table(model: Any, options: Options) -> None:
    unused = options.pictures.given + ["extra_inputs"] * (options.extra_inputs is not None)
    unused += ["device"] * (options.model.device is not None and not isinstance(model, nn.Module | Onnx))
    if unused:
        raise InputError(f"{unused[0]} does not apply to this model on a table. Leave it out.")


def _extra_inputs(model: Any, x: Any, count: int, given: Any) -> LoadedExtraInputs | None:
    if not (named := by_name(given)):
        return None
    if isinstance(model, Estimator | Endpoint | PixelModel):
        raise InputError("This kind of model takes one input. Leave extra_inputs out, or call it in a function.")
    return LoadedExtraInputs(read_extra_inputs(named, x, count))


def _lists_labels(x: Any) -> bool:
    if not isinstance(x, str | Path):
        return False
    names = [file.name.lower() for file in Path(x).iterdir()] if Path(x).is_dir() else []
    return "labels.csv" in names or Path(x).suffix.lower() in tables.SUFFIXES


def _mode_note(model: Any, keep_mode: bool) -> str:
    if keep_mode or not (layers := layers_in_training_mode(model)):
        return ""
    return (
        f"The model came in training mode, and was run in eval mode, which changes its {' and '.join(layers)} layers. "
        "If it is deployed as it came, as for MC dropout, pass --keep-mode (keep_mode=True)."
    )


def _open(x: Any, card: Card, options: Options) -> Any:
    """A source, or a data frame."""
    if isinstance(x, Dataset | DataLoader):
        return open_dataset(x)
    if not isinstance(x, str | Path):
        return x if is_frame(x) else in_memory(x)
    path, suffix = Path(x), Path(x).suffix.lower()
    if path.is_dir():
        return images.open_folder(path, for_reading(card, options.pictures), options.label)
    if suffix in array_files.SUFFIXES:
        return array_files.open_arrays(path, by_name(options.extra_inputs))
    if suffix not in tables.SUFFIXES:
        kinds = ", ".join(array_files.SUFFIXES + tables.SUFFIXES)
        raise InputError(f"{path} is of no kind that jostle reads. Give a folder of images, or one of: {kinds}.")
    may_list_images = suffix != ".parquet" and options.threat.features is None and not card.columns
    if may_list_images and images.lists_images(read_sheet(path, most_rows=20)):
        return images.open_listed(read_sheet(path), for_reading(card, options.pictures), options.label)
    return tables.read_table(path, card, options.label)
