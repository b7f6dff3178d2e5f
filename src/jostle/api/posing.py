"""Work out what the user's model and data are, and bring them together."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn
from torch.utils.data import DataLoader, Dataset

from jostle.api.array_posing import pose_arrays
from jostle.api.problem import Problem, Question
from jostle.api.table_posing import is_frame, pose_table
from jostle.arrays import as_labels, as_targets
from jostle.data import array_files, images, tables
from jostle.data.class_names import class_indices
from jostle.data.datasets import open_dataset
from jostle.data.delimited import read_sheet
from jostle.data.source import in_memory
from jostle.errors import InputError
from jostle.models.borrowing import layers_in_training_mode
from jostle.models.card import Card, card_of
from jostle.models.loading import as_model, knowing_classes, output_name_left
from jostle.models.naming import with_names


def pose(model: Any, x: Any, y: Any, question: Question) -> Problem:
    if isinstance(x, str | Path) and not Path(x).exists():
        raise InputError(f"There is no file or folder {x}.")
    given_model, model = model, as_model(model, question.options.output_name)
    card = with_names(card_of(model), question.class_names)
    options = replace(
        question.options,
        output_name=output_name_left(given_model, model, question.options.output_name),
        class_names=card.names if question.class_names is not None else (),
    )
    if options.keep_mode and not isinstance(model, nn.Module):
        raise InputError("keep_mode is for a torch module. No other kind of model has its mode changed.")
    question = replace(question, options=options)
    model = knowing_classes(model, options.class_names)
    if question.label is not None and y is not None:
        raise InputError("Labels were given twice: as y (--labels), and as the column `label`. Leave one out.")
    data = _open(x, card, question)
    y = array_files.read_labels(Path(y)) if isinstance(y, str | Path) else y
    if is_frame(data):
        problem = replace(pose_table(model, data, question), options=replace(options, arrays=True))
    else:
        if question.label is not None and not _lists_labels(x):
            raise InputError("label names a column, and this data has none. Leave it out.")
        problem = pose_arrays(model, data, x, question)
    count, given = problem.source.count, problem.source.labels if y is None else y
    labels = None if given is None else as_labels("y", class_indices(given, card, "The label"), count)
    targets = question.target
    if targets is not None:
        targets = as_targets(class_indices(targets, card, "The target"), labels, count)
    notes = [problem.source.note, card_of(problem.model).note, *problem.notes, _mode_note(model, options.keep_mode)]
    notes += ["No labels were given, so the model's own predictions serve as the truth."] * (labels is None)
    names = card.names or tuple(map(str, card.classes))
    known = {"class_names": names, "class_values": card.classes, "notes": list(filter(None, notes))}
    return replace(problem, labels=labels, targets=targets, **known)  # type: ignore[arg-type]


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


def _open(x: Any, card: Card, question: Question) -> Any:
    """A source, or a data frame."""
    if isinstance(x, Dataset | DataLoader):
        return open_dataset(x)
    if not isinstance(x, str | Path):
        return x if is_frame(x) else in_memory(x)
    path, suffix = Path(x), Path(x).suffix.lower()
    if path.is_dir():
        return images.open_folder(path, card, question.label)
    if suffix in array_files.SUFFIXES:
        return array_files.open_arrays(path)
    if suffix not in tables.SUFFIXES:
        kinds = ", ".join(array_files.SUFFIXES + tables.SUFFIXES)
        raise InputError(f"{path} is of no kind that jostle reads. Give a folder of images, or one of: {kinds}.")
    may_list_images = suffix != ".parquet" and question.features is None and not card.columns
    if may_list_images and images.file_column(read_sheet(path, most_rows=20)) is not None:
        return images.open_listed(read_sheet(path), card, question.label)
    return tables.read_table(path, card, question.label)
