"""A card holds what a model's file, hub or server says about it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any, Literal

from jostle.errors import InputError
from jostle.models.categories import CutCategories, Placement

_PRECEDENCE = ("anything", "numbers", "text", "categories")


def is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


@dataclass(frozen=True)
class HiddenCategories:
    """These categories belong to an encoder that stands behind a step whose code cannot be read."""

    categories: tuple[Any, ...]
    name: str | None  # The encoder knows its input by this name.
    same_place: bool  # The encoder's input comes out of the step in the place where this column went in.


@dataclass(frozen=True)
class KnownColumn:
    """A model shows this much of a column that it was fitted on."""

    holds: Literal["numbers", "text", "categories", "anything"] = "anything"
    categories: tuple[Any, ...] = ()  # They include None or NaN if it met empty cells.
    dtype: Literal["object", "category"] | None = None  # This is set if the model needs that dtype.
    refuses_unknown: bool = False  # It raises on a value that is not among the categories.
    codes: tuple[int, ...] = ()  # Its trees split these numbers as categories.
    assumed_code: int | None = None  # This code stands for all those that the model does not name.
    placements: tuple[Placement, ...] = ()  # The column could be any of these pandas categoricals of the model.
    cut: CutCategories | None = None  # This holds every category, if `categories` has only those kept whole.
    hidden_by: str = ""  # This step takes the column, and does not show what it knows of it.
    hidden: tuple[HiddenCategories, ...] = ()

    @property
    def present(self) -> list[Any]:
        return [value for value in self.categories if not is_empty(value)]

    @property
    def holds_words(self) -> bool:
        return self.holds == "text" or any(isinstance(value, str) for value in self.categories)

    def as_categorical(self, categories: tuple[Any, ...]) -> "KnownColumn":
        return replace(self, holds="categories", categories=categories, dtype="category")

    def joined(self, other: "KnownColumn") -> "KnownColumn":
        """Return what two steps that both take the column show of it together."""
        return KnownColumn(
            holds=max(self.holds, other.holds, key=_PRECEDENCE.index),
            categories=tuple(dict.fromkeys(self.categories + other.categories)),
            dtype=self.dtype or other.dtype,
            refuses_unknown=self.refuses_unknown or other.refuses_unknown,
            codes=tuple(sorted({*self.codes, *other.codes})),
            assumed_code=other.assumed_code if self.assumed_code is None else self.assumed_code,
            placements=self.placements or other.placements,
            cut=self.cut or other.cut,
            hidden_by=self.hidden_by or other.hidden_by,
            hidden=self.hidden + other.hidden,
        )


@dataclass(frozen=True)
class Card:
    """An adapter carries one of these as `.card`. Whatever is unknown stays at its default."""

    name: str = ""
    identity: str = ""  # It changes when the model does.
    arrays: bool = False  # It takes numpy arrays, and so has no gradient.
    output: str | None = None
    batch_size: int | None = None
    shape: tuple[int | None, ...] | None = None  # This is one input's shape, with None for an axis of any size.
    takes_strings: bool = False  # It takes a list of strings, and nothing else.
    takes_bytes: bool = False  # Its inputs are uint8.
    pixel_range: tuple[float, float] | None = None  # It takes these values as black and white.
    channel_order: str | None = None  # It is "rgb" or "bgr".
    columns: tuple[str, ...] = ()
    known: tuple[KnownColumn, ...] = ()  # There is one for each column in order, named or not.
    any_column: KnownColumn | None = None  # This serves if an estimator does not say which columns it takes.
    takes_frames: bool = False  # It needs a data frame, even if it does not say the columns' names.
    doubt: str = ""  # This says why the search may miss values that the model knows. Nothing is proved if it is set.
    classes: tuple[Any, ...] = ()  # These are the labels of the output columns, if labels are not indices.
    names: tuple[str, ...] = ()  # People know the classes by these names.
    synsets: tuple[str, ...] = ()
    resize: Callable[[Any], Any] | None = None  # This is the model's own resize and crop of a PIL image.
    note: str = ""  # The report shows this.


def card_of(model: Any) -> Card:
    card = getattr(model, "card", None)
    return card if isinstance(card, Card) else Card()


class Wrapper:
    """A wrapper changes the rows on their way to the user's model."""

    def __init__(self, inner: Any, card: Card) -> None:
        self.inner, self.card = inner, card


def unwrapped(model: Any) -> Any:
    return unwrapped(model.inner) if isinstance(model, Wrapper) else model


def imagenet_synsets() -> tuple[str, ...]:
    """Return the WordNet ids of ImageNet-1k's classes, in the order that its models score them."""
    return tuple(files("jostle.models").joinpath("imagenet_synsets.txt").read_text("ascii").split())


def with_names(card: Card, given: Any) -> Card:
    """Add the user's class names. If all are numbers, they are also the labels, unless the model has its own."""
    if given is None:
        return card
    if isinstance(given, str) or not len(given):
        raise InputError(f"class_names is {given!r}. Pass a list with one name for each class.")
    names = tuple(map(str, given.values() if isinstance(given, dict) else given))
    if isinstance(given, dict) and list(given) != list(range(len(names))):
        raise InputError("class_names is a dict whose keys are not 0, 1, 2... Pass a list, in the model's order.")
    own = tuple(map(str, card.classes))
    if own != names and sorted(own) == sorted(names):
        raise InputError(f"The model has these classes in another order: {list(own)}. Leave class_names out.")
    numbers = names if all(map(str.isdecimal, names)) else ()
    return replace(card, names=names, synsets=(), classes=card.classes or numbers)
