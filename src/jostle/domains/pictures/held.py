"""Pictures that a program holds: a list of Pillow's images, or a Hugging Face dataset. Both are read as files are."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jostle.data.class_names import class_indices
from jostle.data.delimited import find
from jostle.data.source import Source
from jostle.domains.pictures.files import LABEL_COLUMNS, Content, HeldImage, image_source
from jostle.domains.pictures.preprocessing import for_reading, is_synset
from jostle.errors import InputError
from jostle.models.card import Card
from jostle.problem.options import Options

_UNLABELLED = -1  # Hugging Face gives this label to the rows of a test split.


def open_held(x: Any, card: Card, options: Options) -> Source | None:
    """Return None if x is neither a list of images nor a dataset of them."""
    if isinstance(x, Image.Image):
        raise InputError("x is one image. Pass a list of them, as in [image].")
    if isinstance(x, Sequence) and len(x) and isinstance(x[0], Image.Image):
        return _held_source(len(x), partial(_image_in, x), for_reading(card, options.pictures))
    kinds = {kind.__name__ for kind in type(x).__mro__ if kind.__module__.startswith("datasets.")}
    if kinds & {"DatasetDict", "IterableDatasetDict"} and any(_columns_of(split, "Image") for split in x.values()):
        raise InputError(f"x has the splits {', '.join(map(str, x))}. Pass one, such as x[{str(next(iter(x)))!r}].")
    if "IterableDataset" in kinds and _columns_of(x, "Image"):
        raise InputError(
            "x is a stream, and a run needs to read its inputs again. Take some of them: "
            "datasets.Dataset.from_list(list(x.take(500)), features=x.features)."
        )
    if "Dataset" in kinds and _columns_of(x, "Image"):
        return _open_dataset(x, for_reading(card, options.pictures), options.label)
    return None


def _image_in(images: Sequence[Any], row: int) -> Image.Image:
    if not isinstance(image := images[row], Image.Image):
        raise TypeError(f"it is a {type(image).__name__}")
    return image


def _held_source(count: int, content: Callable[[int], Content], card: Card) -> Source:
    rows = {f"Image {row}": row for row in range(count)}
    return image_source(list(rows), lambda name: HeldImage(name, partial(content, rows[name])), None, card)


def _columns_of(dataset: Any, kind: str) -> list[str]:
    return [name for name, feature in (dataset.features or {}).items() if type(feature).__name__ == kind]


def _open_dataset(dataset: Any, card: Card, label: str | None) -> Source:
    if dataset.format["type"] == "custom":
        raise InputError(
            "The dataset has a transform, which jostle would not apply. Pass x.with_format(None), with preprocess= or "
            "resize=. To keep the transform, pass a DataLoader of the dataset."
        )
    if not len(dataset):
        raise InputError("The dataset holds no inputs.")
    dataset, column, label = dataset.with_format(None), _image_column(dataset), _label_column(dataset, label)
    feature = dataset.features[column]
    # The library decodes only where it has been told to change the mode. Otherwise a header is enough for a first look.
    is_converted = feature.decode and getattr(feature, "mode", None) is not None
    cells = dataset.select_columns([column]).cast_column(column, replace(feature, decode=is_converted))

    def content(row: int) -> Content:
        cell = cells[row][column]
        if cell is None:
            raise ValueError("its cell is empty")
        return cell if isinstance(cell, Image.Image) else cell["bytes"] or Path(cell["path"])

    source = _held_source(len(dataset), content, card)
    return source if label is None else _labelled(source, dataset, label, card)


def _image_column(dataset: Any) -> str:
    columns = _columns_of(dataset, "Image")
    if (column := columns[0] if len(columns) == 1 else find("image", columns)) is None:
        raise InputError(f"The dataset has images in the columns {columns}. Keep one, with x.remove_columns(...).")
    return column


def _label_column(dataset: Any, label: str | None) -> str | None:
    columns = list(dataset.features)
    if label is not None:
        if (column := find(label, columns)) is None:
            raise InputError(f"The dataset has no column {label!r}. Pass one of these as label: {columns}.")
        return column
    usual = [column for name in (*LABEL_COLUMNS, "labels") if (column := find(name, columns))]
    of_classes = _columns_of(dataset, "ClassLabel")
    if not usual and len(of_classes) > 1:
        raise InputError(f"The columns {of_classes} all hold classes. Say which holds the labels, with label=.")
    return next(iter(usual + of_classes), None)


def _labelled(source: Source, dataset: Any, column: str, card: Card) -> Source:
    feature = dataset.features[column]
    if type(feature).__name__ == "Image" or hasattr(getattr(feature, "feature", None), "names"):
        raise InputError(
            f"The column {column!r} does not hold one class for each image. Choose another with label=, or remove it "
            "and pass y. For tags, y has a row of 0 and 1 for each image."
        )
    labels, names = list(dataset[column]), tuple(getattr(feature, "names", ()))
    source = replace(source, label_column=column)
    missing = [row for row, one in enumerate(labels) if one is None or (names and one == _UNLABELLED)]
    if len(missing) == len(labels):
        return source
    if missing:
        raise InputError(f"Row {missing[0]} of the dataset has no label in {column!r}. Leave it out, with x.filter().")
    if names and _are_matched_by_name(names, card):
        return replace(source, labels=[names[index] for index in labels])
    if names and card.names and any(_index_of(name, card) is None for name in names):
        note = "The dataset and the model spell some classes differently, so the labels were taken as indices."
        source = replace(source, note=f"{source.note} {note}".strip())
    return replace(source, labels=np.array(labels), class_names=names)


def _are_matched_by_name(names: tuple[str, ...], card: Card) -> bool:
    """Return true if the dataset's indices are not the model's, as for a subset of its classes or another order.

    Names that the model spells otherwise say nothing against the indices.
    """
    if not (own := card.names or card.classes):
        return all(map(is_synset, names))
    return len(own) != len(names) or any(_index_of(name, card) not in (None, n) for n, name in enumerate(names))


def _index_of(name: str, card: Card) -> int | None:
    try:
        return int(class_indices([name], card)[0])
    except InputError:
        return None
